"""ReadoutCV against GridSearchCV(LinearSVC) on all cores: 5 folds, 4 values of C, and the refit.

    python -m benchmarks.readout [--images 500 2000 8000] [--classes 10]
        [--features FILE.npz --layer NAME]

LinearSVC has a dual and a primal solver, and its own choice is not always the faster, so both run.
It copies the features to 16 bytes a value in each worker: 80,000 images take about 16 GB.
"""

import argparse
from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.harness.simulated import SimulatedLayer
from benchmarks.harness.timing import race, report
from howdeep_analysis import ReadoutCV
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.options.readout import DEFAULT_CS


def compare(
    title: str, features: Floats, answers: Indices, solvers: list[str], rounds: int
) -> None:
    features = StandardScaler(copy=False).fit_transform(features)
    ours = ReadoutCV(DEFAULT_CS, cv=5)
    peers = {
        f"GridSearchCV(LinearSVC), {solver}": GridSearchCV(
            LinearSVC(dual=solver == "dual"), {"C": DEFAULT_CS}, cv=5, n_jobs=-1
        )
        for solver in solvers
    }
    # Starting the peer's worker processes is not held against it.
    GridSearchCV(LinearSVC(), {"C": DEFAULT_CS}, n_jobs=-1).fit(features[:50], np.arange(50) % 2)
    rivals = {"howdeep": ours, **peers}
    fits = {name: partial(model.fit, features, answers) for name, model in rivals.items()}
    report(title, race(fits, rounds), len(features))

    print(f"\nhowdeep chose C = {ours.C_:g} and converged: {ours.converged_}.")
    for name, peer in peers.items():
        decisions = [model.decision_function(features[:2000]).ravel() for model in (ours, peer)]
        correlation = np.corrcoef(decisions)[0, 1]
        print(f"{name} chose {peer.best_params_['C']:g}; scores correlate at {correlation:.6f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[500, 2000, 8000])
    parser.add_argument("--classes", type=int, default=2, help="of a file: 2, or all of its own")
    parser.add_argument("--features", help="from `howdeep extract`, in place of simulated ones")
    parser.add_argument("--layer", default="conv5_2")
    parser.add_argument("--solvers", nargs="*", default=["dual", "primal"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.features:
        stored = np.load(options.features)
        labels = np.char.partition(stored["images"], "/")[:, 0]
        title = f"Readout, {len(labels):,} images, {options.layer}"
        own = np.unique(labels, return_inverse=True)[1]
        answers = own if options.classes > 2 else (labels == labels[0]).astype(int)
        compare(title, stored[options.layer], answers, options.solvers, options.rounds)
        return
    for images in options.images:
        answers, layer = (np.arange(images) + 1) % options.classes, SimulatedLayer(seed=images)
        is_two_sided = options.classes == 2
        features = layer.features(answers == 1) if is_two_sided else layer.class_features(answers)
        title = f"Readout, {images:,} images x 4,096 simulated units, {options.classes} classes"
        compare(title, features, answers, options.solvers, options.rounds)


if __name__ == "__main__":
    main()
