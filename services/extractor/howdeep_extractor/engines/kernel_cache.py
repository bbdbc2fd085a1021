"""Compiles kernels with Numba, once for each user and processor.

The machine code is kept under `NUMBA_CACHE_DIR` or else in the user's cache folder: not beside the
source, which may be read-only, and not in `HOWDEEP_HOME`, which other people may write to.
"""

import inspect
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
from platformdirs import user_cache_path

from howdeep_extractor.engines import vectors
from howdeep_proto.files.memo import key_of

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def inlined(function: Function) -> Function:
    """A part of kernels, compiled into each one that calls it."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )


def kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """Compiles a function, or loads it, as its module is imported. It runs without the GIL."""

    def compiled(function: Function) -> Function:
        folder = _folder_for(function)
        try:
            with _caching_in(folder):
                return cast(Function, numba.njit(argument_types, cache=True, **_OPTIONS)(function))
        except Exception:  # A damaged file raises nearly any type, and so does a disk without room.
            shutil.rmtree(folder, ignore_errors=True)
            return cast(Function, numba.njit(argument_types, **_OPTIONS)(function))

    return compiled


def _folder_for(function: Callable[..., Any]) -> Path:
    """Named by all that shapes the code. Numba alone would miss other files and its own flags."""
    files = inspect.getfile(function), vectors.__file__, __file__
    key = key_of(
        [Path(file).read_text("utf-8") for file in files],
        [numba.__version__, llvmlite.__version__, numba.config.BOUNDSCHECK],
        [numba.config.CPU_NAME, vectors.FEATURES, vectors.BLOCK],
    )
    root = Path(numba.config.CACHE_DIR or user_cache_path("howdeep", appauthor=False))
    return root / "kernels" / key[:16]


@contextmanager
def _caching_in(folder: Path) -> Iterator[None]:
    """There and nowhere else. The settings are Numba's for the whole process, so they go back."""
    config = numba.config
    before = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
    config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = str(folder), "UserProvidedCacheLocator"
    try:
        yield
    finally:
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = before
