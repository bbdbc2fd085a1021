"""Which layer of a neural network sees images the way people do?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from howdeep_proto import __version__
from howdeep_proto.errors import HowdeepError

if TYPE_CHECKING:
    from howdeep.analysis import Analysis, read_analysis
    from howdeep.analyzing import analyze
    from howdeep.extracting import extract
    from howdeep.wrapping import wrap
    from howdeep_proto.feature_files.features import Features

__all__ = [
    "Analysis",
    "Features",
    "HowdeepError",
    "__version__",
    "analyze",
    "extract",
    "read_analysis",
    "wrap",
]

_MODULES = {
    "Analysis": "howdeep.analysis",
    "read_analysis": "howdeep.analysis",
    "analyze": "howdeep.analyzing",
    "extract": "howdeep.extracting",
    "wrap": "howdeep.wrapping",
    "Features": "howdeep_proto.feature_files.features",
}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `howdeep --help` stays quick.
    if name not in _MODULES:
        raise AttributeError(f"module 'howdeep' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
