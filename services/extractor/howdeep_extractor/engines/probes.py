"""Images to try an engine on, and how far two engines' numbers are apart."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from howdeep_proto.arrays import Floats
from howdeep_proto.images.pixels import Pixels

TOLERANCES = {"float32": 1e-4, "float16": 5e-3}
"""How far any layer of any image may be from plain torch on the CPU, by `worst_error`."""


def probe_images(count: int, size: int) -> Pixels:
    """Seeded noise summed over scales, which like a photograph has structure at each of them."""
    random = np.random.default_rng(0)

    def noise(side: int) -> Pixels:
        cells = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        return np.asarray(cells.resize((size, size), Image.Resampling.BICUBIC))

    means = np.array([np.mean([noise(side) for side in (3, 9, 27, 81)], 0) for _ in range(count)])
    return np.asarray(np.clip(128 + 2 * (means - 128), 0, 255), np.uint8)


def check_images(size: int) -> Pixels:
    """Noise, scikit-learn's two sample photographs, and a silhouette with its hard edges."""
    from sklearn.datasets import load_sample_images

    photographs = [Image.fromarray(it).resize((size, size)) for it in load_sample_images().images]
    silhouette = photographs[-1].convert("L").point(lambda level: 0 if level > 100 else 255)
    real = [*photographs, silhouette.convert("RGB")]
    return np.stack([*probe_images(1, size), *map(np.asarray, real)])


def worst_error(found: Sequence[Floats], expected: Sequence[Floats]) -> float:
    """The largest relative L2 error of any layer; infinite if a value is not finite."""
    errors = [
        np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-30)
        for ours, theirs in zip(found, expected, strict=True)
    ]
    return float(np.max(errors)) if np.isfinite(errors).all() else np.inf
