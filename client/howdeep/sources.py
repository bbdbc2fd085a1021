"""Chooses where features come from: this process, or a running extractor."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from howdeep.remote.connection import Connection
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import MissingDependencyError
from howdeep_proto.settings import Settings


def require_full_install(way_out: str = "") -> None:
    """Call before importing a service package: the light client has none."""
    if find_spec("howdeep_extractor") is None:
        raise MissingDependencyError(
            "This is the light client, which runs nothing itself. Run `pip uninstall "
            f"howdeep-client`, then `pip install .` in the howdeep checkout{way_out}."
        )


def connect(url: str, settings: Settings) -> Connection:
    return Connection(url, settings.api_key.get_secret_value() if settings.api_key else None)


@contextmanager
def open_source(
    extractor: str | None = None, settings: Settings | None = None
) -> Iterator[FeatureSource]:
    """The extractor at this URL or at HOWDEEP_EXTRACTOR_URL; with neither, one in this process."""
    settings = settings or Settings()
    source: FeatureSource
    if url := extractor or settings.extractor_url:
        from howdeep.remote.extractor import RemoteExtractor

        source = RemoteExtractor(connect(url, settings))
    else:
        require_full_install(", or name a running extractor with --extractor URL")
        from howdeep_extractor.extractor import Extractor

        source = Extractor(settings)
    with closing(source):
        yield source
