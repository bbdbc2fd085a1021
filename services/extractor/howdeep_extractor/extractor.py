"""The extractor: a `FeatureSource` in this process, and what the HTTP app serves."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager, closing, contextmanager

from howdeep_extractor.cache.feature_cache import Cache
from howdeep_extractor.engines.choice import check_settings, find_device, open_engine
from howdeep_extractor.models import catalogue, own_models
from howdeep_extractor.scheduling.extraction import Extraction, ResolvedSpec
from howdeep_extractor.scheduling.runner import Runner
from howdeep_extractor.scheduling.runner_pool import RunnerPool
from howdeep_proto.contract.features import FeatureBatch, ModelInfo, ModelSummary, Provenance
from howdeep_proto.contract.uploads import Upload, images_per_request, stream_requests
from howdeep_proto.errors import UnavailableError
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec, Preprocessing
from howdeep_proto.progress import log
from howdeep_proto.settings import Settings

_CACHE_OVERHEAD = 1.1


class Extractor:
    """Threads may share one."""

    def __init__(self, settings: Settings, slot_patience_s: float | None = None) -> None:
        self.device = find_device(settings.device)
        check_settings(settings, self.device)
        self._settings = settings
        self._cache = Cache.open(settings)
        self._pool = RunnerPool(settings.max_models, slot_patience_s)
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
        network = spec.network
        other_modules = not all(tap.layer.default for tap in spec.taps.values())

        def load() -> Runner:
            engine = open_engine(network, self._settings, self.device, other_modules)
            return Runner(engine, network.outline.input, self._cache)

        return self._pool.lease((network.identity, network.own_file, other_modules), load)

    @contextmanager
    def start(
        self, uploads: list[Upload], spec: ResolvedSpec, skip_bad: bool
    ) -> Iterator[Extraction]:
        """Leaving the block drops whatever has not been computed yet."""
        with self._lease(spec) as runner:
            extraction = Extraction(uploads, spec, runner, skip_bad)
            with closing(extraction):
                yield extraction

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        resolved = self.resolve(spec)
        size_gb = len(images) * resolved.bytes_per_image / 1e9
        if not self._settings.redis_url and 0 < self._settings.cache_gb < size_gb * _CACHE_OVERHEAD:
            log.warning(
                "These features outgrow the cache, so a late interruption would start over. "
                "HOWDEEP_CACHE_GB=%d would hold them.",
                size_gb * _CACHE_OVERHEAD + 1,
            )
        with self._lease(resolved) as runner:
            most = max(32, runner.engine.lanes * runner.engine.batch_size)

        def request(uploads: list[Upload]) -> FeatureBatch:
            with self.start(uploads, resolved, skip_bad) as extraction:
                wait([extraction.ready, self._closed], return_when=FIRST_COMPLETED)
                if self._closed.done():
                    raise UnavailableError("The extractor was closed.")
                return extraction.result()

        per_request = images_per_request(resolved.model_info(), spec, most)
        return stream_requests(images, per_request, request)

    def close(self) -> None:
        if not self._closed.done():
            self._closed.set_result(None)
        self._cache.close()
