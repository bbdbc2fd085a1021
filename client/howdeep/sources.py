"""Chooses where features come from: this process, or a running extractor."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from howdeep.remote.connection import Connection
from howdeep.remote.extractor import RemoteExtractor
from howdeep_proto.contract.features import EXTRACTOR_SERVICE
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import MissingDependencyError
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
