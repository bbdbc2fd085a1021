"""The extractor: a `FeatureSource` in this process, and what the HTTP app serves."""

import os
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cache, partial

from howdeep_extractor.cache.feature_cache import Cache
from howdeep_extractor.engines.choice import check_settings, open_engine
from howdeep_extractor.engines.devices import dead_devices, find_device
from howdeep_extractor.models import catalogue, own_models
from howdeep_extractor.scheduling.extraction import Extraction, ResolvedSpec
from howdeep_extractor.scheduling.runner import Runner
from howdeep_extractor.scheduling.runner_pool import RunnerPool
from howdeep_proto.contract.features import FeatureBatch, ModelInfo, ModelSummary, Provenance
from howdeep_proto.contract.uploads import (
    Upload,
    images_per_request,
    requests_to_fill,
    stream_requests,
)
from howdeep_proto.errors import OutOfMemoryError, UnavailableError, is_out_of_memory
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.features import FeatureSpec, Preprocessing
from howdeep_proto.progress import log
from howdeep_proto.settings import Settings

_BYTES_PER_PARAMETER, _BYTES_PER_MODEL = 8, 16 * MEGABYTE
"""Engines hold the weights in float32 and about as much again in their own layout."""


@cache
def _loaded_networks(process_id: int, budget_gb: float) -> RunnerPool:
    """They outlive an Extractor, so that a second `howdeep.extract` loads nothing.

    A forked process has none of its parent's threads, so it needs its own.
    """
    return RunnerPool(budget_gb * 1e9)


class Extractor:
    """Threads may share one."""

    def __init__(self, settings: Settings, slot_patience_s: float | None = None) -> None:
        self.device = find_device(settings.device)
        check_settings(settings, self.device)
        self.name = secrets.token_hex(4)
        self._settings = settings
        self._cache = Cache.open(settings)
        self._patience_s = slot_patience_s
        self._closed: Future[None] = Future()

    def models(self, everything: bool = False) -> list[ModelSummary]:
        return catalogue.list_models(self._settings.home, everything)

    def resolve(self, spec: FeatureSpec) -> ResolvedSpec:
        network = catalogue.find_network(spec.model, self._settings.home, spec.size)
        return ResolvedSpec(network, spec.part(Preprocessing), network.outline.taps(spec))

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        spec = self.resolve(FeatureSpec.checked(model=model, layers=list(layers), size=size))
        return spec.model_info()

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        spec = self.resolve(FeatureSpec.checked(model=model, layers=list(layers), size=size))
        with self._lease(spec) as runner:
            return spec.provenance(runner.engine)

    def trained_on(self, model: str) -> list[str]:
        catalogue.find_network(model, self._settings.home)
        return own_models.trained_on(model, self._settings.home)

    def _lease(self, spec: ResolvedSpec) -> AbstractContextManager[Runner]:
        network, settings = spec.network, self._settings
        other_modules = not all(tap.layer.default for tap in spec.taps.values())

        def load() -> Runner:
            try:
                engine = open_engine(network, settings, self.device, other_modules)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                raise OutOfMemoryError(
                    f"Memory ran out while {network.name} was loaded. Free some, or lower "
                    "HOWDEEP_MODELS_GB."
                ) from error
            return Runner(engine, network.outline.input)

        engine = settings.home, settings.device, settings.engine, settings.precision, other_modules
        key = network.identity, network.own_file, engine
        size = _BYTES_PER_MODEL + _BYTES_PER_PARAMETER * network.outline.parameters
        pool = _loaded_networks(os.getpid(), settings.models_gb)
        return pool.lease(key, size, load, self._patience_s)

    @contextmanager
    def start(
        self, uploads: list[Upload], spec: ResolvedSpec, skip_bad: bool
    ) -> Iterator[Extraction]:
        """Leaving the block drops whatever has not been computed yet."""
        with self._lease(spec) as runner:
            extraction = Extraction(uploads, spec, runner, self._cache, skip_bad)
            with closing(extraction):
                yield extraction

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        resolved = self.resolve(spec)
        with self._lease(resolved) as runner:
            capacity = runner.engine.capacity

        def request(uploads: list[Upload]) -> FeatureBatch:
            with self.start(uploads, resolved, skip_bad) as extraction:
                wait([extraction.ready, self._closed], return_when=FIRST_COMPLETED)
                if self._closed.done():
                    raise UnavailableError("The extractor was closed.")
                return extraction.result()

        per_request = images_per_request(resolved.model_info(), spec, capacity)
        return stream_requests(images, per_request, request, partial(requests_to_fill, capacity))

    def is_ready(self) -> bool:
        """A failing cache costs only speed, so only a dead GPU counts."""
        if dead := dead_devices():
            log.error("%s has failed. Restart the extractor.", ", ".join(dead))
        return not dead

    def close(self) -> None:
        """Waits until the cache has been written."""
        if not self._closed.done():
            self._closed.set_result(None)
        self._cache.close()
