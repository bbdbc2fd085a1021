"""Chooses where features come from: this process, a running extractor, or a wrapped module."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import Any

from howdeep.remote.connection import Connection
from howdeep.remote.extractor import RemoteExtractor
from howdeep.wrapping import WrappedModel
from howdeep_proto.contract.features import (
    EXTRACTOR_SERVICE,
    FeatureBatch,
    ModelInfo,
    ModelSummary,
    Provenance,
)
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import InputError, MissingDependencyError
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec, Preprocessing
from howdeep_proto.settings import Settings


def require_full_install(way_out: str = "") -> None:
    """The light client has none of the service packages."""
    if find_spec("howdeep_extractor") is None:
        raise MissingDependencyError(
            "This is the light client, which runs nothing itself. Run `pip uninstall "
            f"howdeep-client`, then `pip install .` in the howdeep checkout{way_out}."
        )


@contextmanager
def open_source(
    extractor: str | None = None, settings: Settings | None = None
) -> Iterator[FeatureSource]:
    """The extractor at this URL or at HOWDEEP_EXTRACTOR_URL; with neither, one in this process."""
    settings = settings or Settings()
    source: FeatureSource
    if url := extractor or settings.extractor_url:
        source = RemoteExtractor(Connection(url, EXTRACTOR_SERVICE, settings.api_key))
    else:
        require_full_install(", or name a running extractor with --extractor URL")
        from howdeep_extractor.extractor import Extractor

        source = Extractor(settings)
    with closing(source):
        yield source


def split_models(models: Any) -> tuple[list[Any], list[WrappedModel]]:
    """The names of one or several models, and those of them that are wrapped modules."""
    models = list(models) if isinstance(models, list | tuple) else [models]
    if any(hasattr(model, "named_modules") for model in models):
        raise InputError("Give a module as howdeep.wrap(module, layers=[...], preprocess=f).")
    names = [model.name if isinstance(model, WrappedModel) else model for model in models]
    wrapped = [model for model in models if isinstance(model, WrappedModel)]
    for model in wrapped:
        if [*names, "pixels"].count(model.name) > 1:
            raise InputError(f"Two models are called {model.name!r}. Give `wrap` another `name`.")
    return names, wrapped


@contextmanager
def open_models(
    wrapped: Sequence[WrappedModel], options: Preprocessing, extractor: str | None
) -> Iterator[FeatureSource]:
    """As `open_source`, with these modules under their names."""
    if not wrapped:
        with open_source(extractor) as source:
            yield source
        return
    if options.size or options.fit != Preprocessing().fit:
        raise InputError(
            "A wrapped module's `preprocess` decides `fit` and `size`. Leave them out."
        )
    require_full_install()
    from howdeep_extractor.wrapped import WrappedSource

    own = {it.name: WrappedSource(it.name, it.module, it.layers, it.preprocess) for it in wrapped}
    with open_source(extractor) as source:
        yield _ByName(own, source)


class _ByName:
    """Hands each request to the source of its model."""

    def __init__(self, own: Mapping[str, FeatureSource], others: FeatureSource) -> None:
        self._own, self._others = own, others

    def _source(self, model: str) -> FeatureSource:
        if model.startswith("untrained:") and model.removeprefix("untrained:") in self._own:
            raise InputError(
                "howdeep can't give a wrapped module random weights. Leave out `untrained`, and "
                "wrap an untrained one as a second model."
            )
        return self._own.get(model, self._others)

    def models(self, everything: bool = False) -> list[ModelSummary]:
        sources = (*self._own.values(), self._others)
        return [model for source in sources for model in source.models(everything)]

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        return self._source(model).describe(model, layers, size)

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        return self._source(model).provenance(model, layers, size)

    def trained_on(self, model: str) -> list[str]:
        return self._source(model).trained_on(model)

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        return self._source(spec.model).features(images, spec, skip_bad)

    def close(self) -> None:
        self._others.close()
