import numpy as np
import pandas as pd
import pytest
import torch

import howdeep
from tests.analysis.report.crowded import CLASSES, CONDITIONS, LAYERS, MODELS
from tests.analysis.studies import draw_study, only_svg


@pytest.fixture(scope="session")
def crowded(tmp_path_factory):
    """Three models, eight conditions and 16 classes, all with long names. Its figures are SVG."""
    root, rng = tmp_path_factory.mktemp("crowded"), np.random.default_rng(0)
    names = [f"{label}/{number}.png" for label in CLASSES for number in range(7)]
    draw_study(root / "images", names, rng.random(len(names)) < 0.5)
    trials = pd.DataFrame({"image": names, "ease": rng.uniform(0.2, 1, len(names))})
    trials = trials.merge(pd.DataFrame({"participant": range(3)}), "cross")
    trials = trials.merge(pd.DataFrame({"condition": sorted(CONDITIONS)}), "cross")
    is_right = rng.random(len(trials)) < trials.pop("ease")
    trials["response"] = (
        trials["image"].str.split("/").str[0].where(is_right, rng.choice(CLASSES, len(trials)))
    )
    trials["rt_ms"] = rng.normal(600, 80, len(trials)).round()
    options = {"unit_samples": 1, "folds": 2, "c_grid": [0.01], "c_folds": 2, "draws": 200}
    options |= {"model": list(map(random_network, MODELS, LAYERS)), "pixels": False}
    with only_svg():
        return howdeep.analyze(root / "images", trials, out=root / "out", **options)


def random_network(name, layers):
    torch.manual_seed(len(name))
    network = torch.nn.Sequential()
    for layer in layers:
        network.add_module(layer, torch.nn.Sequential(torch.nn.Linear(12, 12), torch.nn.Tanh()))

    def preprocess(image):
        return torch.tensor(np.asarray(image.resize((2, 2)), np.float32).ravel() / 100 - 1)

    return howdeep.wrap(network.eval(), layers, preprocess, name=name)
