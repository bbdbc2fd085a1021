"""Products of a few rows with features that are too large for the CPU's cache.

BLAS repacks the large matrix on every call, which takes longer than the arithmetic. In tiles this
small OpenBLAS reads it in place, about twice as fast. The parts never depend on the number of
cores, so neither does the rounding.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from howdeep_proto.arrays import Floats
from howdeep_proto.parallel import CORES

LARGE = 2**22
"""Values in a feature matrix."""
_MOST_ROWS = 30
_PART_IMAGES = 1024
_TILE_IMAGES, _TILE_UNITS = 256, 128

_threads = ThreadPoolExecutor(CORES, "howdeep-products")


def suits(features: Any, rows: int) -> bool:
    """Many rows pay for the repacking."""
    return (
        isinstance(features, np.ndarray)
        and features.size > LARGE
        and features.shape[1] % _TILE_UNITS == 0
        and rows <= _MOST_ROWS
    )


def _parts(features: Floats) -> tuple[range, int]:
    """Where the whole parts start, and where they end."""
    end = len(features) - len(features) % _PART_IMAGES
    return range(0, end, _PART_IMAGES), end


def outputs(vectors: Any, features: Any) -> Any:
    """`vectors @ features.T`, for NumPy's arrays or torch's."""
    if not suits(features, len(vectors)):
        return vectors @ features.T

    def of_part(start: int) -> Floats:
        tiles = features[start : start + _PART_IMAGES].reshape(-1, 8, features.shape[1])
        products: Floats = vectors @ tiles.mT
        return products.transpose(1, 0, 2).reshape(len(vectors), -1)

    starts, end = _parts(features)
    return np.hstack([*_threads.map(of_part, starts), vectors @ features[end:].T])


def combination(coefficients: Any, features: Any) -> Any:
    """`coefficients @ features`, for NumPy's arrays or torch's."""
    if not suits(features, len(coefficients)):
        return coefficients @ features
    rows, across = len(coefficients), features.shape[1] // _TILE_UNITS

    def of_part(start: int) -> Floats:
        part = slice(start, start + _PART_IMAGES)
        tiles = features[part].reshape(-1, _TILE_IMAGES, across, _TILE_UNITS).transpose(0, 2, 1, 3)
        factors = coefficients[:, part].reshape(rows, -1, 1, _TILE_IMAGES).transpose(1, 2, 0, 3)
        sums: Floats = (factors @ tiles).sum(axis=0)
        return sums.transpose(1, 0, 2).reshape(rows, -1)

    starts, end = _parts(features)
    return sum(_threads.map(of_part, starts), start=coefficients[:, end:] @ features[end:])
