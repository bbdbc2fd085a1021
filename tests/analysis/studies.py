"""Small studies with drawn images and simulated trials, and ways to look at their folders."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from prometheus_client import REGISTRY

from howdeep_analysis.figures import style

QUICK = {"model": "pixels", "units": 300, "folds": 3, "c_folds": 2, "draws": 200}


def draw_study(folder, names, is_target, participants=10, seed=0):
    """Writes the images and returns the trials.

    Targets are red and distractors blue. The fainter the tint, the more often observers err.
    """
    rng = np.random.default_rng(seed)
    tints = rng.uniform(0, 1, len(names))
    for name, target, tint in zip(names, is_target, tints, strict=True):
        colours = rng.uniform(0, 170, (6, 6, 3))
        colours[..., 0 if target else 2] += 85 * tint
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(colours.astype(np.uint8)).resize((48, 48)).save(folder / name)
    trials = pd.DataFrame({"participant": [f"{n:03}" for n in range(participants)]}).merge(
        pd.DataFrame({"image": names, "tint": tints}), how="cross"
    )
    tint = trials.pop("tint")
    return trials.assign(
        correct=(rng.random(len(trials)) < 0.4 + 0.6 * tint).astype(int),
        rt_ms=rng.normal(520 - 100 * tint, 50).round(),
    )


def draw_classes(folder, counts, seed=0):
    """A sub-folder per class; `animal` is the target."""
    names = [f"{label}/{n}.png" for label, count in counts.items() for n in range(count)]
    return draw_study(folder, names, [name.startswith("animal/") for name in names], seed=seed)


@contextmanager
def only_svg():
    """Figures take a third of the time without PDF and PNG."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(style, "_FORMATS", {"svg": style._FORMATS["svg"]})
        yield


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def images_computed():
    """How many images this process has sent through an engine."""
    return REGISTRY.get_sample_value("howdeep_images_computed_total") or 0
