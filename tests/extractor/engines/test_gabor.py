"""The low-level control, against SciPy's filtering in space and NumPy's statistics."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

import howdeep

NOISE = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
LUMINANCE = NOISE / 255 @ [0.299, 0.587, 0.114]
CELL = np.s_[42:64, 64:85]


@pytest.fixture(scope="module")
def cell():
    """The 40 channels in the third row and fourth column of the grid."""
    features = howdeep.extract(NOISE[None], model="gabor", units="all")
    return features["gabor"].reshape(40, 6, 6)[:, 2, 3]


@pytest.mark.parametrize(("wavelength", "step", "channel"), [(4, 0, 0), (8, 3, 11), (16, 4, 20)])
def test_energy_is_that_of_a_complex_gabor_filter(cell, wavelength, step, channel):
    y, x = np.mgrid[-50:51, -50:51]
    turned = (x + 1j * y) * np.exp(-1j * np.pi * step / 8)
    along, across = (wavelength / (2 * np.pi * share) for share in (0.283, 0.169))
    envelope = np.exp(-((turned.real / along) ** 2 + (turned.imag / across) ** 2) / 2)
    gabor = envelope / envelope.sum() * np.exp(2j * np.pi * turned.real / wavelength)
    energy = np.abs(fftconvolve(LUMINANCE - LUMINANCE.mean(), gabor, "same"))
    assert cell[channel] == pytest.approx(energy[CELL].mean(), rel=0.01)


def test_contrast_statistics(cell):
    red_green = (NOISE / 255 @ [1, -1, 0])[CELL]
    gradient = np.hypot(*np.gradient(LUMINANCE))[CELL]
    expected = [LUMINANCE[CELL].mean(), LUMINANCE[CELL].std(), red_green.std(), gradient.std()]
    assert cell[[32, 35, 36, 39]] == pytest.approx(expected, rel=1e-4)
