"""One request under way: what the cache has, what is being computed, and the reply."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

import numpy as np

from howdeep_extractor import metrics
from howdeep_extractor.cache.feature_cache import entry_key, recipe
from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.models.networks import Network
from howdeep_extractor.scheduling.batcher import Work
from howdeep_extractor.scheduling.runner import PendingImage, Runner
from howdeep_proto.arrays import Flags
from howdeep_proto.contract.features import Failure, FeatureBatch, ModelInfo, Provenance
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.contract.uploads import Upload
from howdeep_proto.images.pixels import DECODER_VERSION, BadImage
from howdeep_proto.options.features import Preprocessing

_NOT_CACHED = "This image is not in the cache. Send the file."


@dataclass(frozen=True)
class ResolvedSpec:
    """A `FeatureSpec` that has been checked against its network."""

    network: Network
    preprocessing: Preprocessing
    taps: dict[str, Tap]
    """By the name under which each was asked for."""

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
    """Starts at once. Wait for `ready`, take the `result`, and `close` it in any case."""

    def __init__(
        self, uploads: list[Upload], spec: ResolvedSpec, runner: Runner, skip_bad: bool
    ) -> None:
        for upload in uploads:
            if upload.refusal and not skip_bad:
                raise upload.refusal
        self._uploads, self._spec, self._skip_bad = uploads, spec, skip_bad
        self._batcher, self._provenance = runner.batcher, spec.provenance(runner.engine)
        taps = list(dict.fromkeys(spec.taps.values()))  # Two names may stand for one tap.
        self._arrays = {tap: np.empty((len(uploads), tap.width), np.float32) for tap in taps}
        recipes = [recipe(self._provenance.numerics, spec.preprocessing, tap) for tap in taps]
        keys = [[entry_key(upload.sha256, each) for each in recipes] for upload in uploads]
        rows = [array[i] for i in range(len(uploads)) for array in self._arrays.values()]
        with metrics.STAGE_SECONDS.labels("cache_read").time():
            hits = np.reshape(runner.cache.read_into([*chain(*keys)], rows), (-1, len(taps)))
        self._cached = [all(image) for image in hits.tolist()]
        self._submit_misses(keys, hits)
        self.ready = _when_settled([work.result for work in self._work.values()], skip_bad)

    def _submit_misses(self, keys: list[list[bytes]], hits: Flags) -> None:
        """`keys` and `hits` are (images, taps)."""
        uncached = ((i, upload) for i, upload in enumerate(self._uploads) if not self._cached[i])
        files = {i: upload.data for i, upload in uncached if upload.data is not None}
        # Each gets every tap that any of them lacks, so that they can share batches.
        lacked = np.logical_not(hits[list(files)].all(axis=0)).tolist()
        taps = self._computed_taps = tuple(compress(self._arrays, lacked))
        wanted = []
        for i, data in files.items():
            unstored = (None if hit else key for key, hit in zip(keys[i], hits[i], strict=True))
            store_under = tuple(compress(unstored, lacked))
            image = PendingImage(data, self._spec.preprocessing, taps, store_under)
            wanted.append(Work(key=tuple(compress(keys[i], lacked)), group=taps, payload=image))
        self._work = dict(zip(files, self._batcher.submit(self, wanted), strict=True))

    def result(self) -> FeatureBatch:
        self.ready.result()
        failures = self._collect()
        good = sorted(set(range(len(self._uploads))) - {failure.index for failure in failures})
        arrays = {tap: rows[good] if failures else rows for tap, rows in self._arrays.items()}
        cached = [self._cached[i] for i in good]
        metrics.IMAGES.labels("cached").inc(sum(cached))
        metrics.IMAGES.labels("computed").inc(len(good) - sum(cached))
        metrics.IMAGES.labels("failed").inc(sum(not failure.not_cached for failure in failures))
        return FeatureBatch(
            self._provenance,
            [self._uploads[i].name for i in good],
            [self._uploads[i].sha256 for i in good],
            cached,
            {name: arrays[tap] for name, tap in self._spec.taps.items()},
            failures,
        )

    def _collect(self) -> list[Failure]:
        """Moves computed rows beside the cached ones; lists the images that have none."""
        failures, computed = [], [self._arrays[tap] for tap in self._computed_taps]
        for i, upload in enumerate(self._uploads):
            if self._cached[i]:
                continue
            if (work := self._work.get(i)) is None:
                reason = str(upload.refusal or _NOT_CACHED)
                failures.append(Failure(i, upload.name, upload.sha256, reason, not upload.refusal))
            elif not work.result.done():
                continue  # Ready early, because a later image has failed.
            elif isinstance(fault := work.result.exception(), BadImage):
                error = fault.named(upload.name)
                if not self._skip_bad:
                    raise error
                failures.append(Failure(i, upload.name, upload.sha256, str(error)))
            else:
                for array, row in zip(computed, work.result.result(), strict=True):
                    array[i] = row
        return failures

    def close(self) -> None:
        self._batcher.withdraw(self)


def _when_settled(results: list[Future[Any]], skip_bad: bool) -> Future[None]:
    """Done when all results are in or, without `skip_bad`, when one has failed."""
    ready: Future[None] = Future()
    ready.set_running_or_notify_cancel()  # So that a waiter who leaves can't cancel it.
    lock, left = threading.Lock(), len(results)

    def count(result: Future[Any]) -> None:
        nonlocal left
        with lock:
            left -= 1
            is_fatal = result.exception() and not skip_bad
            if (left == 0 or is_fatal) and not ready.done():
                ready.set_result(None)

    if not results:
        ready.set_result(None)
    for result in results:
        result.add_done_callback(count)
    return ready
