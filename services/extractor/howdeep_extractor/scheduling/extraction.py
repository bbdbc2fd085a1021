"""One request under way: what the cache has, what is being computed, and the reply."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, compress, groupby
from operator import itemgetter

import numpy as np

from howdeep_extractor import metrics
from howdeep_extractor.cache.feature_cache import Cache, setup_name, tap_name
from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.models.networks import Network
from howdeep_extractor.scheduling.batcher import Work
from howdeep_extractor.scheduling.decoders import LargeImages, decode_one
from howdeep_extractor.scheduling.runner import PendingImage, Recipe, Row, Runner
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import Failure, FeatureBatch, ModelInfo, Provenance
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.contract.uploads import Upload
from howdeep_proto.errors import TooLargeError
from howdeep_proto.images.pixels import DECODER_VERSION, BadImage, Pixels
from howdeep_proto.limits import MAX_BATCH_BYTES
from howdeep_proto.options.features import Preprocessing

_NOT_CACHED = "This image is not in the cache. Send the file."


@dataclass(frozen=True)
class ResolvedSpec:
    """A `FeatureSpec` that has been checked against its network."""

    network: Network
    preprocessing: Preprocessing
    taps: dict[str, Tap]
    """By the name under which each was asked for."""

    @cached_property
    def tap_names(self) -> dict[str, str]:
        """From the name that was asked for to the cache's. Two may stand for one tap."""
        return {asked: tap_name(tap) for asked, tap in self.taps.items()}

    @cached_property
    def distinct_taps(self) -> dict[str, Tap]:
        return dict(zip(self.tap_names.values(), self.taps.values(), strict=True))

    @property
    def bytes_per_image(self) -> int:
        return 4 * sum(tap.width for tap in self.taps.values())

    def model_info(self) -> ModelInfo:
        return ModelInfo(
            name=self.network.name,
            source=self.network.source,
            weights=self.network.weights_in_words,
            input=self.network.outline.input,
            layers=self.network.outline.in_order(self.taps.values()),
        )

    def provenance(self, engine: Engine) -> Provenance:
        return Provenance(
            model=self.network.name,
            weights_sha256=self.network.weights_sha256,
            engine=engine.name,
            device=engine.device.partition(":")[0],
            precision=engine.precision,
            decoder=DECODER_VERSION,
            identity=self.network.identity,
            weights=self.network.weights_in_words,
            note=engine.note,
        )


class Extraction:
    """Starts at once. Wait for `ready`, take the `result` once, and `close` it in any case."""

    def __init__(
        self,
        uploads: list[Upload],
        spec: ResolvedSpec,
        runner: Runner,
        cache: Cache,
        skip_bad: bool,
    ) -> None:
        for upload in uploads:
            if upload.refusal and not skip_bad:
                raise upload.refusal
        self._uploads, self._spec, self._skip_bad = uploads, spec, skip_bad
        self._batcher, self._provenance = runner.batcher, spec.provenance(runner.engine)
        self.capacity = runner.engine.capacity
        self._arrays = _empty_rows(len(uploads), spec.distinct_taps)
        setup = setup_name(self._provenance.numerics, spec.preprocessing)
        with metrics.STAGE_SECONDS.labels("cache_read").time():
            hits = cache.read_into(setup, [upload.sha256 for upload in uploads], self._arrays)
        self._cached = [all(image) for image in hits.tolist()]
        misses = [i for i, it in enumerate(uploads) if not self._cached[i] and it.data is not None]
        # Each gets every tap that any of them lacks, so that they can share batches.
        self._lacked = tuple(compress(self._arrays, np.logical_not(hits[misses].all(axis=0))))
        taps = tuple(spec.distinct_taps[name] for name in self._lacked)
        self._lock, self._awaited = threading.Lock(), len(misses)
        self._arrived: list[tuple[int, Row]] = []
        self._faults: dict[int, BaseException] = {}
        self.ready: Future[None] = Future()
        self.ready.set_running_or_notify_cancel()  # So that a waiter who leaves can't cancel it.
        self._recipe = Recipe(cache, setup, self._lacked, spec.preprocessing, taps)
        fitting = MAX_BATCH_BYTES // max(1, 4 * sum(tap.width for tap in taps))
        self._batch_size = max(1, min(runner.engine.batch_size, fitting))
        self._large = LargeImages(most_ahead=2 * self.capacity)
        for tap in taps:
            if isinstance(tap.units, int):
                tap.indices()  # Drawn now, while no lane waits for it.
        self._submit({i: uploads[i].data or b"" for i in misses})
        if not misses:
            self.ready.set_result(None)

    def _submit(self, images: Mapping[int, bytes | Pixels]) -> None:
        """By their places in the request."""
        wanted = []
        for place, data in images.items():
            image = PendingImage(self._uploads[place].sha256, data)
            key = image.sha256, self._recipe, isinstance(data, bytes)
            wanted.append(Work(key, self._recipe, image, [partial(self._computed, place)]))
        self._batcher.submit(self, wanted, self._batch_size)

    def _computed(self, place: int, outcome: Row | Exception) -> None:
        if isinstance(outcome, BadImage) and outcome.kind is TooLargeError:
            self._large.add(place, partial(self._decode_large, place))
        else:
            self._receive(place, outcome)

    def _decode_large(self, place: int) -> None:
        data, format = self._uploads[place].data or b"", self._spec.network.outline.input
        try:
            found = decode_one(data, self._spec.preprocessing, format)
        except Exception as error:  # Nobody else would hear of it.
            return self._receive(place, error)
        if isinstance(found, BadImage):
            return self._receive(place, found)
        self._submit({place: found})

    def _receive(self, place: int, outcome: Row | BaseException) -> None:
        self._large.finished(place)
        with self._lock:
            if isinstance(outcome, BaseException):
                self._faults[place] = outcome
            else:
                self._arrived.append((place, outcome))
                if outcome.position == len(outcome.arrays[0]) - 1:
                    self._copy_arrived()  # Now, as a row keeps its whole batch in memory.
            self._awaited -= 1
            is_fatal = self._faults and not self._skip_bad
            if (is_fatal or not self._awaited) and not self.ready.done():
                self.ready.set_result(None)

    def _copy_arrived(self) -> None:
        """Rows that follow each other both in their batch and in the request go as one block."""
        in_order, self._arrived = sorted(self._arrived, key=itemgetter(0)), []
        for _, run in groupby(enumerate(in_order), _run_of):
            (_, (start, row)), *others = run
            count = 1 + len(others)
            for name, values in zip(self._lacked, row.arrays, strict=True):
                self._arrays[name][start : start + count] = values[row.position :][:count]

    def result(self) -> FeatureBatch:
        self.ready.result()
        with self._lock:
            self._copy_arrived()
            failures = self._failures()
        good = sorted(set(range(len(self._uploads))) - {failure.index for failure in failures})
        if failures:
            for name, rows in self._arrays.items():
                self._arrays[name] = rows[good]
        cached = [self._cached[i] for i in good]
        metrics.IMAGES.labels("cached").inc(sum(cached))
        metrics.IMAGES.labels("computed").inc(len(good) - sum(cached))
        metrics.IMAGES.labels("failed").inc(sum(not failure.not_cached for failure in failures))
        return FeatureBatch(
            self._provenance,
            [self._uploads[i].name for i in good],
            [self._uploads[i].sha256 for i in good],
            cached,
            {asked: self._arrays[name] for asked, name in self._spec.tap_names.items()},
            failures,
        )

    def _failures(self) -> list[Failure]:
        """The images that have no row. Raises what `skip_bad` does not pass over."""
        failures = []
        for i, upload in enumerate(self._uploads):
            if isinstance(fault := self._faults.get(i), BadImage):
                error = fault.named(upload.name)
                if not self._skip_bad:
                    raise error
                failures.append(Failure(i, upload.name, upload.sha256, str(error)))
            elif fault:
                raise fault
            elif upload.data is None and not self._cached[i]:
                reason = str(upload.refusal or _NOT_CACHED)
                failures.append(Failure(i, upload.name, upload.sha256, reason, not upload.refusal))
        return failures

    def close(self) -> None:
        self._batcher.withdraw(self)
        self._large.withdraw()


def _empty_rows(images: int, taps: Mapping[str, Tap]) -> dict[str, Floats]:
    """Parts of one block, which the system provides much faster than many small ones."""
    ends = list(accumulate(images * tap.width for tap in taps.values()))
    block = np.empty(ends[-1], np.float32)
    return {
        name: block[end - images * tap.width : end].reshape(images, tap.width)
        for (name, tap), end in zip(taps.items(), ends, strict=True)
    }


def _run_of(computed: tuple[int, tuple[int, Row]]) -> tuple[int, int, int]:
    """Of a numbered row with its place in the request: equal within a block."""
    number, (place, row) = computed
    return id(row.arrays), place - number, row.position - number
