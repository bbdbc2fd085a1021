"""The matrix product that every kernel spends its time in, and the arrays that suit it."""

import math
from typing import Any

import numpy as np

from howdeep_extractor.kernels.compiling import inlined
from howdeep_extractor.kernels.vectors import BLOCK, LINE, prefetch
from howdeep_proto.arrays import Floats

ROWS = 6
"""How many rows `add_products` takes at once."""

Vector = Any
Vectors = Any
"""An array of vectors."""
Six = tuple[Vector, ...]


@inlined
def add_products(sums: Six, rows: Floats, panel: Vectors, ahead: int = 0, pace: int = 0) -> Six:
    """`sums` + the first six `rows` (6, depth) @ `panel` (depth, 1).

    The sums stay in registers, and each vector that is read serves six rows. Meanwhile the cache
    fetches what lies `ahead` bytes from the panel's start, `pace` bytes for each step in depth.
    """
    a, b, c, d, e, f = sums
    for k in range(len(panel)):
        prefetch(panel, ahead + k * pace)
        vector = panel[k, 0]
        a = a + rows[0, k] * vector
        b = b + rows[1, k] * vector
        c = c + rows[2, k] * vector
        d = d + rows[3, k] * vector
        e = e + rows[4, k] * vector
        f = f + rows[5, k] * vector
    return a, b, c, d, e, f


@inlined
def six_of(vector: Vector) -> Six:
    return vector, vector, vector, vector, vector, vector


@inlined
def write_six(vectors: Vectors, six: Six) -> None:
    vectors[0], vectors[1], vectors[2], vectors[3], vectors[4], vectors[5] = six


def aligned(*shape: int) -> Floats:
    """Empty, and starting on a cache line: a vector that lies across two takes longer to move."""
    size = math.prod(shape)
    spare = np.empty(size + LINE, np.float32)
    start = -(spare.ctypes.data // spare.itemsize) % LINE
    return spare[start : start + size].reshape(shape)


def in_blocks(weight: Floats) -> Floats:
    """torch's (outputs, inputs, height, width) -> (blocks, height, width, inputs, BLOCK)."""
    blocks = weight.reshape(len(weight) // BLOCK, BLOCK, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    packed = aligned(*blocks.shape)
    packed[...] = blocks
    return packed
