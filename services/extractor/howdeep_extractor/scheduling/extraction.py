"""One request under way: what the cache has, what is being computed, and the reply."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from howdeep_extractor import metrics
from howdeep_extractor.cache.feature_cache import Cache, entry_key, recipe
from howdeep_extractor.models.networks import Network
from howdeep_extractor.sampling import Tap
from howdeep_extractor.scheduling.batcher import Work
from howdeep_extractor.scheduling.runner import UNNAMED, Runner, Task
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import Failure, FeatureBatch, Provenance
from howdeep_proto.contract.uploads import Upload
from howdeep_proto.errors import HowdeepError
from howdeep_proto.images.pixels import DECODER_VERSION
from howdeep_proto.options.features import Preprocessing

_NOT_CACHED = "This image is not in the cache. Send the file."


@dataclass(frozen=True)
class Plan:
    """A `FeatureSpec` that has been checked against its network."""

    network: Network
    preprocessing: Preprocessing
    taps: dict[str, Tap]
    """By the name under which each was asked for."""

    @property
    def bytes_per_image(self) -> int:
        return 4 * sum(tap.width for tap in self.taps.values())


def provenance_of(network: Network, runner: Runner) -> Provenance:
    engine = runner.engine
    return Provenance(
        model=network.name,
        weights_sha256=network.weights_sha256,
        engine=engine.name,
        device=engine.device.partition(":")[0],
        precision=engine.precision,
        decoder=DECODER_VERSION,
        identity=network.identity,
        note=engine.note,
    )


class Extraction:
    """Starts at once. Wait for `ready`, take the `result`, and `close` it in any case."""

    def __init__(
        self, uploads: Sequence[Upload], plan: Plan, runner: Runner, cache: Cache, skip_bad: bool
    ) -> None:
        self.ready: Future[None] = Future()
        self.ready.set_running_or_notify_cancel()
        self._uploads, self._plan, self._skip_bad = uploads, plan, skip_bad
        self._batcher, self._provenance = runner.batcher, provenance_of(plan.network, runner)
        self._taps = list(dict.fromkeys(plan.taps.values()))
        if not skip_bad and (refusal := next((u.refusal for u in uploads if u.refusal), None)):
            raise refusal

        recipes = [recipe(self._provenance, plan.preprocessing, t) for t in self._taps]
        keys = [[entry_key(upload.sha256, each) for each in recipes] for upload in uploads]
        self._arrays = _allocate(len(uploads), self._taps)
        rows = [row for image in zip(*self._arrays, strict=True) for row in image]
        with metrics.STAGE_SECONDS.labels("cache_read").time():
            hits = np.reshape(cache.read_into([*chain(*keys)], rows), (len(uploads), len(recipes)))
        self._cached = [all(image) for image in hits.tolist()]

        # One plan for the request keeps its batches whole; only what is missing gets stored.
        todo = {
            i: u.data for i, u in enumerate(uploads) if not self._cached[i] and u.data is not None
        }
        self._columns = np.flatnonzero(~hits[list(todo)].all(axis=0)).tolist()
        taps, wanted = tuple(self._taps[c] for c in self._columns), []
        for i, data in todo.items():
            missing = tuple(None if hits[i, c] else keys[i][c] for c in self._columns)
            task = Task(data, plan.preprocessing, taps, missing)
            wanted.append(Work(tuple(keys[i][c] for c in self._columns), taps, task))
        self._work = dict(zip(todo, self._batcher.submit(self, wanted), strict=True))
        _set_when_settled(self.ready, [work.result for work in self._work.values()], skip_bad)

    def result(self) -> FeatureBatch:
        self.ready.result()
        failures = self._collect()
        good = sorted(set(range(len(self._uploads))) - {failure.index for failure in failures})
        arrays = dict(zip(self._taps, self._arrays, strict=True))
        cached = [self._cached[i] for i in good]
        metrics.IMAGES.labels("cached").inc(sum(cached))
        metrics.IMAGES.labels("computed").inc(len(good) - sum(cached))
        metrics.IMAGES.labels("failed").inc(sum(not failure.not_cached for failure in failures))
        return FeatureBatch(
            self._provenance,
            [self._uploads[i].name for i in good],
            [self._uploads[i].sha256 for i in good],
            cached,
            {
                name: arrays[tap][good] if failures else arrays[tap]
                for name, tap in self._plan.taps.items()
            },
            failures,
        )

    def _collect(self) -> list[Failure]:
        """Moves computed rows beside the cached ones; lists the images that have none."""
        failures = []
        for i, upload in enumerate(self._uploads):
            if self._cached[i]:
                continue
            if (work := self._work.get(i)) is None:
                reason = str(upload.refusal or _NOT_CACHED)
                failures.append(Failure(i, upload.name, upload.sha256, reason, not upload.refusal))
            elif not work.result.done():
                continue  # Ready early, because a later image has failed.
            elif isinstance(error := work.result.exception(), HowdeepError):
                reason = str(error).replace(repr(UNNAMED), repr(upload.name))
                if not self._skip_bad or repr(UNNAMED) not in str(error):
                    raise type(error)(reason)
                failures.append(Failure(i, upload.name, upload.sha256, reason))
            else:
                for column, row in zip(self._columns, work.result.result(), strict=True):
                    self._arrays[column][i] = row
        return failures

    def close(self) -> None:
        self._batcher.withdraw(self)


def _allocate(images: int, taps: Sequence[Tap]) -> list[Floats]:
    """Views of one block, which NumPy backs with huge pages: page faults would double the time."""
    ends = np.cumsum([images * tap.width for tap in taps])
    parts = np.split(np.empty(ends[-1], np.float32), ends[:-1])
    return [part.reshape(images, tap.width) for part, tap in zip(parts, taps, strict=True)]


def _set_when_settled(ready: Future[None], results: list[Future[Any]], skip_bad: bool) -> None:
    """Sets `ready` when all results are in or, without `skip_bad`, when one has failed."""
    lock, left = threading.Lock(), len(results)

    def count(result: Future[Any]) -> None:
        nonlocal left
        with lock:
            left -= 1
            if not ready.done() and (not left or (result.exception() and not skip_bad)):
                ready.set_result(None)

    if not results:
        ready.set_result(None)
    for result in results:
        result.add_done_callback(count)
