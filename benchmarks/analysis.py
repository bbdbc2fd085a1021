"""A whole cold analysis against hooks, scikit-learn and SciPy. Each runs in a fresh process.

python -m benchmarks.analysis IMAGES TRIALS.csv [ROUNDS], on what examples/delorme2004 prepares

The peer gives each layer's accuracy, rho and one interval. howdeep also gives its other statistics
and writes the report.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness.timing import race, report


def peer(images: Path, trials: Path) -> None:
    import numpy as np
    import pandas as pd
    from scipy.stats import spearmanr
    from sklearn.model_selection import GridSearchCV, StratifiedKFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import LinearSVC
    from sklearn.utils.parallel import Parallel, delayed

    from benchmarks.peers.hooks import Hooks

    paths = sorted(images.glob("*/*"))
    signs = np.array([1 if path.parent.name == "animal" else -1 for path in paths])
    layers = Hooks("vgg16", channels_last=True).extract([p.read_bytes() for p in paths], 8)

    def cross_fit(features: np.ndarray) -> np.ndarray:
        scores = np.empty(len(signs))
        for train, test in StratifiedKFold(10, shuffle=True, random_state=0).split(features, signs):
            search = GridSearchCV(LinearSVC(), {"C": [1e-5, 1e-4, 1e-3, 1e-2]}, cv=5)
            model = make_pipeline(StandardScaler(), search).fit(features[train], signs[train])
            norm = np.linalg.norm(search.best_estimator_.coef_)
            scores[test] = signs[test] * model.decision_function(features[test]) / norm
        return scores

    scores = np.transpose(Parallel(n_jobs=-1)(delayed(cross_fit)(layer) for layer in layers))
    table = pd.read_csv(trials).pivot_table("correct", "image", "participant")
    correct, random = table.loc[[path.name for path in paths]].to_numpy(), np.random.default_rng(0)
    draws = []
    for _ in range(2000):
        rows, people = (random.integers(count, size=count) for count in correct.shape)
        human = np.nanmean(correct[rows][:, people], axis=1)
        draws.append(spearmanr(scores[rows], human).statistic[-1, :-1])
    rho = spearmanr(scores, np.nanmean(correct, axis=1)).statistic[-1, :-1]
    print(np.round([(scores > 0).mean(0), rho, np.nanstd(draws, axis=0)], 2))


def cold(*arguments: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", *(part.format(home=home) for part in arguments)]
        subprocess.run(command, env=os.environ | {"HOWDEEP_HOME": home}, check=True)


if __name__ == "__main__" and sys.argv[1] == "peer":
    peer(Path(sys.argv[2]), Path(sys.argv[3]))
elif __name__ == "__main__":
    inputs, rounds = sys.argv[1:3], int(sys.argv[3]) if len(sys.argv) > 3 else 3
    ours = ["howdeep", "analyze", *inputs, "--out", "{home}/out"]
    rivals = {
        "howdeep analyze, the same layers": lambda: cold(*ours, "--unit-samples=1", "--no-pixels"),
        "howdeep analyze, default controls": lambda: cold(*ours),
        "hooks, scikit-learn and SciPy": lambda: cold("benchmarks.analysis", "peer", *inputs),
    }
    report("The whole analysis, cold", race(rivals, rounds))
