"""Compiles kernels with Numba, once for each user and processor.

The machine code is kept under `NUMBA_CACHE_DIR` or else in the user's cache folder: not beside the
source, which may be read-only, and not in `HOWDEEP_HOME`, which other people may write to.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from numba import config
from platformdirs import user_cache_path

from howdeep_extractor.kernels import vectors
from howdeep_proto.files.memo import key_of

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def inlined(function: Function) -> Function:
    """A part of kernels, compiled into each one that calls it."""
    compiler = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return cast(Function, compiler(function))


def floats(axes: int, contiguous: bool = True) -> Any:
    """The type of an array that a kernel takes."""
    return numba.types.Array(numba.float32, axes, "C" if contiguous else "A")


def kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """Compiles a function, or loads it, as its module is imported. It runs without the GIL."""

    def compiled(function: Function) -> Function:
        folder = _cache_folder()
        try:
            with _caching_in(folder):
                return cast(Function, numba.njit(argument_types, cache=True, **_OPTIONS)(function))
        except Exception:  # The folder is damaged, full or read-only, which raises nearly any type.
            shutil.rmtree(folder, ignore_errors=True)
            return cast(Function, numba.njit(argument_types, **_OPTIONS)(function))

    return compiled


def _cache_folder() -> Path:
    """Named by all that shapes the code. Numba alone would miss a change in another file."""
    key = key_of(
        [file.read_text("utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))],
        [numba.__version__, llvmlite.__version__, config.BOUNDSCHECK],
        [vectors.PROCESSOR, vectors.FEATURES, vectors.LANES],
    )
    root = Path(config.CACHE_DIR or user_cache_path("howdeep", appauthor=False))
    return root / "kernels" / key[:16]


@contextmanager
def _caching_in(folder: Path) -> Iterator[None]:
    """There and nowhere else. The settings are Numba's for the whole process, so they go back."""
    before = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = str(folder), "UserProvidedCacheLocator"
    try:
        yield
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = before
