"""Do the 95% intervals cover, and how often is a drop claimed that is not there?

Some designs simulate the model's scores. Those named like `500-cross` fit readouts to real
features, of a zip of photographs in class folders (CIFAR-10), and take over an hour on one core.
Those named like `rt:500-cross` ask other questions of the same readouts.
People are simulated in all. The truth is a quantity's mean over the other studies.

    python -m benchmarks.calibration [--pool ZIP] [--keep FOLDER] [--studies N] [DESIGN ...]
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import calibration_questions as questions
from benchmarks import calibration_refitted as refitted
from benchmarks.harness.coverage import as_numbers, coverage, truth_of
from benchmarks.harness.simulated import fixed_scores
from howdeep_analysis.agreement.results import Curve
from howdeep_analysis.agreement.summary import measure_agreement
from howdeep_analysis.simulation.observers import deal_images, simulate_trials
from howdeep_proto.options.observers import Observers


@dataclass(frozen=True)
class Design:
    participants: int
    images: int
    sets: int
    observers: Observers
    own_subset: int | None = None
    """If set, everybody sees this many images, drawn at random."""


HURRIED = Observers(noise=1.2, image_noise=0, bias_spread=0.35, timeouts=0.137)
PRACTISED = Observers(noise=0.4, image_noise=0, bias_spread=0.2, lapses=0.01, timeouts=0)
DESIGNS = {
    "paper": Design(204, 1800, 6, HURRIED),
    "small": Design(14, 500, 1, PRACTISED),
    "few": Design(4, 300, 1, HURRIED),
    "subsets": Design(40, 300, 1, HURRIED, own_subset=60),
}

# Per layer: its correlation with what the observers go by, and its own lean toward one class.
# Observers lean either way alike, so opposite leans agree equally in truth, though not in a sample.
MODELS = {
    "plateau": [(0.2, 0), (0.35, 0), *[(0.5, lean) for lean in (0.3, -0.3, 0.3, -0.3)]],
    "flat": [(0.5, 0)] * 10,
    "rising": [(0.3, 0.3), (0.44, 0), (0.47, 0), (0.5, 0)],
    "drop": [(0.2, 0), (0.4, 0), (0.55, 0), (0.52, 0), (0.45, 0)],
    "unrelated": [(0, 0)] * 4,
}
WITHOUT_DROP = ("plateau", "flat", "rising", "unrelated")
CURVES = [
    Curve(model=model, layer=str(position), depth=(position + 1) / len(layers))
    for model, layers in MODELS.items()
    for position in range(len(layers))
]
MEASURES = ("rho", "rho_targets", "rho_distractors", "rho_unadjusted", "rho_rt", "paper_rho")
MEASURES += ("lead", "error_consistency")
SHARED_BY_LAYERS = 0.7


def simulate_study(design, rng):
    """The trials, image names, target flags and (curves, images) scores of one study."""
    count = design.images
    is_target = np.arange(count) % 2 == 0
    ease = rng.normal(size=count)
    scores = []
    for layers in MODELS.values():
        common = rng.normal(size=count) * SHARED_BY_LAYERS**0.5
        for correlation, lean in layers:
            own = common + rng.normal(size=count) * (1 - SHARED_BY_LAYERS) ** 0.5
            signal = correlation * ease + (1 - correlation**2) ** 0.5 * own
            scores.append(1.5 + signal + np.where(is_target, lean, -lean))
    if design.own_subset:
        shown = rng.random((design.participants, count)).argsort()[:, : design.own_subset]
    else:
        shown = deal_images(is_target, design.participants, design.sets, rng)
    images = [f"{number:04}" for number in range(count)]
    trials = simulate_trials(images, is_target, 2.5 + ease, shown, design.observers, rng)
    return trials, images, is_target, np.array(scores)


def calibrate(design, studies, draws, seed=0):
    """Name -> figure. Coverages and rates are shares of the studies."""
    results, accuracy = [], []
    for study in range(studies):
        rng = np.random.default_rng([seed, study])
        trials, images, is_target, scores = simulate_study(design, rng)
        results.append(
            measure_agreement(trials, CURVES, fixed_scores(images, is_target, scores), draws, study)
        )
        accuracy.append(trials["correct"].mean())

    found = {
        name: as_numbers([[layer.estimates[name] for layer in it.layers] for it in results])
        for name in MEASURES
    }
    found["ceiling"] = as_numbers([[it.reliability.ceiling] for it in results])
    found["people's error consistency"] = as_numbers(
        [[it.human_error_consistency] for it in results]
    )
    found["lead"] = found["lead"][:, [curve.depth < 1 for curve in CURVES]]
    found = {name: numbers for name, numbers in found.items() if np.isfinite(numbers).all()}
    truth = {name: truth_of(numbers) for name, numbers in found.items()}
    truth["paper_rho"] = truth["rho"]
    figures = {"observers' accuracy": np.mean(accuracy)}
    for name in found:
        covered = coverage(found[name], truth[name]).mean(axis=0)
        figures[f"coverage of {name}"] = covered.mean()
        if name == "rho":
            figures["lowest for one layer"], figures["highest for one layer"] = np.sort(covered)[
                [0, -1]
            ]
    return figures | _peak_figures(results, truth["rho"])


def _peak_figures(results, truth):
    figures, peaks = {}, {}
    studies = np.arange(len(results))
    for position, model in enumerate(MODELS):
        true = truth[:, [curve.model == model for curve in CURVES]]
        verdicts = [result.verdicts[position] for result in results]
        peaks[model] = true[studies, [int(verdict.peak) for verdict in verdicts]]
        findings = np.array([verdict.finding for verdict in verdicts])
        figures[f"{model}: drop claimed"] = np.mean(findings == "drop")
        if model == "unrelated":
            figures[f"{model}: agreement claimed"] = np.mean(findings != "no_agreement")
            continue
        # A study that peaks at the last layer gives no interval, and rightly finds a drop of 0.
        drops = np.array([_numbers(v.drop) if v.peak != v.last else (0, 0, 0) for v in verdicts])
        figures[f"{model}: coverage of the drop"] = coverage(
            drops, peaks[model] - true[:, -1]
        ).mean()
        best = str(true.mean(axis=0).argmax())
        figures[f"{model}: best layer among the tied"] = np.mean([best in v.tied for v in verdicts])
        if model not in WITHOUT_DROP:
            figures[f"{model}: true size of the drop"] = np.mean(true.max(axis=1) - true[:, -1])
    covered = [
        coverage(
            np.array([_numbers(c.difference) for c in pair]),
            peaks[pair[0].first] - peaks[pair[0].second],
        )
        for pair in zip(*(result.comparisons for result in results), strict=True)
    ]
    return figures | {"coverage of the difference between models": np.mean(covered)}


def _numbers(estimate):
    return estimate.value, estimate.low, estimate.high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    every = [*DESIGNS, *refitted.DESIGNS, *questions.DESIGNS]
    parser.add_argument("designs", nargs="*", help=f"of {', '.join(every)}; all by default")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--pool", type=Path, default=Path("../shared/data/cifar10-pool.zip"))
    parser.add_argument("--keep", type=Path, help="a folder in which a rerun finds the readouts")
    options = parser.parse_args()
    size, names = (options.studies, options.draws), options.designs or every
    if simulated := [name for name in names if name in DESIGNS]:
        print_table(simulated, [calibrate(DESIGNS[name], *size) for name in simulated])
    if real := [name for name in names if name not in DESIGNS]:
        if not options.pool.exists():
            parser.error(f"{options.pool} is missing. Name a zip of CIFAR-10 images with --pool.")
        with TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            if plain := [name for name in real if name in refitted.DESIGNS]:
                print_table(plain, refitted.calibrate_all(options.pool, folder, plain, *size))
            for name in [name for name in real if name not in plain]:
                print_table([name], [questions.calibrate(options.pool, folder, name, *size)])


def print_table(names, columns):
    print(f"\n| | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for figure in dict.fromkeys(figure for column in columns for figure in column):
        cells = (f"{column.get(figure, np.nan):.3f}" for column in columns)
        print(f"| {figure} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
