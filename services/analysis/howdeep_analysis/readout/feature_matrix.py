"""The training features as the solver sees them: as they are, or as their Gram matrix.

Arrays here are NumPy's or, on a GPU, torch's; only what the two share is used.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from howdeep_analysis.readout import thin_products
from howdeep_proto.arrays import Doubles

Array = Any

# Past this many images, making the Gram matrix costs more than it saves.
_MOST_GRAM_IMAGES = 2048
_AXIS_SAMPLE_IMAGES = 2048
# Reading an image's features from outside the packed copy takes this many times as long.
_STRAY_COST = 4


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else import_module("torch")


def like(values: NDArray[Any], other: Array) -> Array:
    """`values` with the library, type and device of `other`."""
    return namespace(other).asarray(values, dtype=other.dtype, device=other.device)


def on_host(array: Array) -> Doubles:
    return np.asarray(array if isinstance(array, np.ndarray) else array.cpu(), dtype=np.float64)


def row_dots(first: Array, second: Array) -> Array:
    """(rows, 1)"""
    return namespace(first).linalg.vecdot(first, second)[:, None]


@dataclass(frozen=True)
class Axes:
    """The leading principal axes of the features, roughly."""

    variances: Array
    """(axes,), ascending."""
    vectors: Array
    covectors: Array


class FeatureMatrix:
    """Centred features (images, units). Every method takes one weight vector per row.

    A vector is a list of weights, or in Gram form the coefficients by which the images' features
    add up to those weights.
    """

    def __init__(self, features: Array) -> None:
        self.features = features
        self.images, self.units = features.shape
        self._is_packed, self._packed = like(np.ones(self.images), features) > 0, features

    def is_tiled(self, rows: int) -> bool:
        """Whether its products with this many vectors run on our threads, not on BLAS's."""
        return thin_products.suits(self.features, rows)

    def combine(self, coefficients: Array) -> Array:
        """The vectors that are these sums of the images' features."""
        # Most images soon lie beyond every hinge and have no part in the sums. The others are
        # kept packed together, and packed anew when a quarter of the reading would be saved.
        used = (coefficients != 0).any(axis=0)
        reading = self._is_packed.sum() + _STRAY_COST * (used & ~self._is_packed).sum()
        if reading > 1.35 * used.sum():
            self._is_packed, self._packed = used, self.features  # Frees the old copy first.
            if not used.all():
                self._packed = self.features[used]
        strays = used & ~self._is_packed
        packed_part = thin_products.combination(coefficients[:, self._is_packed], self._packed)
        return packed_part + coefficients[:, strays] @ self.features[strays]

    def outputs(self, vectors: Array) -> Array:
        """(vectors, images)"""
        return thin_products.outputs(vectors, self.features)

    def covectors(self, vectors: Array, outputs: Array) -> Array:
        """What other vectors are multiplied by to give their inner products with these."""
        return vectors

    def weights(self, vectors: Array) -> Array:
        """(vectors, units)"""
        return vectors

    def sample(self) -> "FeatureMatrix":
        """Few enough images to be quick, with vectors that mean the same."""
        return FeatureMatrix(self.features[:: math.ceil(self.images / _AXIS_SAMPLE_IMAGES)])

    @cached_property
    def mean_square(self) -> float:
        """The mean squared length of an image's features."""
        return float(row_dots(self.features, self.features).mean())

    @cached_property
    def axes(self) -> Axes:
        """By subspace iteration. They set how fast the solver gets there, not where it ends."""
        sample = self.sample()
        count = min(max(32, math.isqrt(sample.images)), sample.images, self.units)
        noise = np.random.default_rng(0).standard_normal((count, sample.images))
        outputs = like(noise, self.features)
        for _ in range(2):
            vectors = sample.combine(outputs)
            outputs = sample.outputs(vectors)
            squares, rotation = _eigen(vectors @ sample.covectors(vectors, outputs).T)
            orthonormal = rotation / squares[:, None] ** 0.5
            vectors, outputs = orthonormal @ vectors, orthonormal @ outputs
        variances, rotation = _eigen(outputs @ outputs.T / sample.images)
        return Axes(variances, rotation @ vectors, rotation @ sample.covectors(vectors, outputs))


class GramMatrix(FeatureMatrix):
    def __init__(self, features: Array) -> None:
        super().__init__(features)
        self.gram = features @ features.T

    def is_tiled(self, rows: int) -> bool:
        return False

    def combine(self, coefficients: Array) -> Array:
        return coefficients

    def outputs(self, vectors: Array) -> Array:
        return vectors @ self.gram

    def covectors(self, vectors: Array, outputs: Array) -> Array:
        return outputs

    def weights(self, vectors: Array) -> Array:
        return vectors @ self.features

    def sample(self) -> FeatureMatrix:
        return self


def fastest_form(features: Array) -> FeatureMatrix:
    """The faster form. Both lead to the same weights."""
    images, units = features.shape
    if images < min(units, _MOST_GRAM_IMAGES):
        gram = GramMatrix(features)
        # Where a few axes hold nearly everything, the rest of a Gram matrix is mostly rounding.
        if gram.axes.variances.sum() < 0.99 * gram.mean_square:
            return gram
    return FeatureMatrix(features)


def _eigen(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors (as rows), without those that are float32's rounding."""
    values, vectors = np.linalg.eigh(on_host(matrix))
    real = values > 1e-6 * values.max(initial=0)
    return like(values[real], matrix), like(vectors.T[real], matrix)
