"""Simulated features with a network layer's traits, for sizes at which no real set is at hand."""

import numpy as np
from numpy.typing import NDArray

from howdeep_proto.messages import Floats

_FACTORS = 512


class SimulatedLayer:
    """Rectified, mostly silent units that share factors with a power-law spectrum.

    At the default separation a readout gets about 93% right, as on VGG16's conv5_2.
    """

    def __init__(self, seed: int, units: int = 4096, separation: float = 3.5) -> None:
        self._random = np.random.default_rng(seed)
        scales = np.arange(1, _FACTORS + 1, dtype=np.float32) ** -0.5
        scales /= np.linalg.norm(scales)
        self._mixing = self._noise(_FACTORS, units) * scales[:, None]
        difference = self._noise(1, _FACTORS) * scales
        self._difference = difference * (separation / np.linalg.norm(difference))

    def features(self, is_target: NDArray[np.bool_]) -> Floats:
        sides = is_target[:, None].astype(np.float32) - 0.5
        factors = self._noise(len(is_target), _FACTORS) + sides * self._difference
        features: Floats = factors @ self._mixing
        features += self._noise(*features.shape) - 0.5
        return np.maximum(features, 0, out=features)

    def _noise(self, *shape: int) -> Floats:
        return self._random.standard_normal(shape, dtype=np.float32)
