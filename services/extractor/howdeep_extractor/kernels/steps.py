"""Picks the kernel for each step of a chain. Importing this compiles or loads them all."""

from collections.abc import Callable
from functools import partial

import numpy as np

from howdeep_extractor.kernels.direct import DirectConvolution, FullyConnected, pool
from howdeep_extractor.kernels.vectors import LINE
from howdeep_extractor.kernels.winograd import TiledConvolution
from howdeep_extractor.models.chains import ChainWeights, Dense, Pool, Step
from howdeep_proto.arrays import Floats

Forward = Callable[[Floats, Floats], None]
"""Takes a step's input, and its output to fill."""


def prepare(step: Step, weights: ChainWeights) -> Forward:
    if isinstance(step, Pool):
        return partial(pool, step.kernel)
    weight, bias = (
        np.ascontiguousarray(weights[f"{step.name}.{kind}"], np.float32)
        for kind in ("weight", "bias")
    )
    if isinstance(step, Dense):
        return FullyConnected(weight, bias)
    fits_tiles = (step.kernel, step.stride, step.padding) in [(3, 1, 1), (5, 1, 2)]
    if fits_tiles and weight.shape[1] % LINE == 0:
        return TiledConvolution(weight, bias)
    return DirectConvolution(weight, bias, step.stride, step.padding)
