"""The low-level control: Gabor energy and contrast statistics in each cell of a grid."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.models.architectures import GaborControl
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import Pixels

# Luminance (ITU-R 601), red against green, and blue against yellow.
_OPPONENTS = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [-0.5, -0.5, 1]], np.float32)
# Standard deviations of a filter, as shares of its frequency. Neighbours cross near half height.
_ALONG, _ACROSS = 0.283, 0.169


class GaborEngine(Engine):
    name = "numpy"

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        whole = np.array([_statistics(image).ravel() for image in pixels], np.float32)
        return [tap.read(whole) for tap in taps]


def _statistics(image: Pixels) -> Floats:
    """(channels, cells, cells), in the order that `GaborControl` gives."""
    planes = np.moveaxis((image / np.float32(255)) @ _OPPONENTS.T, -1, 0)
    means, spreads = _mean_and_spread(planes)
    # Mirrored margins keep opposite sides from meeting in an edge.
    margin = len(image) // 8
    padded = np.pad(planes[0] - planes[0].mean(), margin, "symmetric")
    spectrum = np.fft.fft2(padded)
    # A few filters at a time stay in the processor's cache.
    energies = [_energy(spectrum, some, margin) for some in np.split(_filters(len(padded)), 8)]
    edges = _mean_and_spread(np.hypot(*np.gradient(planes[0]))[None])
    return np.concatenate([*energies, means, spreads, *edges])


def _energy(spectrum: np.ndarray, filters: Floats, margin: int) -> Floats:
    """(filters, cells, cells). The inverse transform skips rows of zeros, and the margins."""
    inside, passed = slice(margin, -margin), filters.any(axis=2)
    rows = np.zeros((*passed.shape, len(spectrum) - 2 * margin), spectrum.dtype)
    rows[passed] = np.fft.ifft((spectrum * filters)[passed])[:, inside]
    return _cell_means(np.abs(np.fft.ifft(rows, axis=1)[:, inside]))


@lru_cache(maxsize=4)
def _filters(size: int) -> Floats:
    """(filters, size, size) spectra. A Gaussian on one side alone is a pair in quadrature."""
    rows, columns = np.meshgrid(np.fft.fftfreq(size), np.fft.fftfreq(size), indexing="ij")
    filters = []
    for wavelength in GaborControl.WAVELENGTHS:
        for angle in np.linspace(0, np.pi, GaborControl.ORIENTATIONS, endpoint=False):
            along = wavelength * (columns * np.cos(angle) + rows * np.sin(angle)) - 1
            across = wavelength * (rows * np.cos(angle) - columns * np.sin(angle))
            filters.append(np.exp(-((along / _ALONG) ** 2 + (across / _ACROSS) ** 2) / 2))
    spectra = np.array(filters, np.float32)
    spectra[spectra < 1e-12] = 0  # Subnormal numbers would slow the transforms down.
    return spectra


def _mean_and_spread(maps: np.ndarray) -> tuple[Floats, Floats]:
    precise = maps.astype(np.float64)
    means = _cell_means(precise)
    variances = (_cell_means(precise**2) - means**2).clip(min=0)
    return means.astype(np.float32), np.sqrt(variances).astype(np.float32)


def _cell_means(maps: np.ndarray) -> np.ndarray:
    """(maps, size, size) -> (maps, cells, cells)"""
    bounds = np.arange(GaborControl.CELLS + 1) * maps.shape[1] // GaborControl.CELLS
    sums = np.add.reduceat(np.add.reduceat(maps, bounds[:-1], axis=2), bounds[:-1], axis=1)
    return np.asarray(sums / np.outer(np.diff(bounds), np.diff(bounds)), maps.dtype)
