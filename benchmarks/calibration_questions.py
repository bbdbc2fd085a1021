"""The part of `benchmarks.calibration` for `--measure rt`, `--control-for` and `--by`.

It puts new simulated people before the readouts of `calibration_refitted`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from benchmarks import calibration_refitted as refitted
from benchmarks.harness.coverage import as_numbers, coverage
from benchmarks.harness.pool import LAYERS, load_pool
from benchmarks.harness.refitted_studies import fitted_study
from howdeep_analysis.agreement.correlations import AlignedScores, ScoredImages
from howdeep_analysis.agreement.findings import reach_verdicts
from howdeep_analysis.agreement.groups import GroupedScores, split_trials
from howdeep_analysis.agreement.partial import Residuals
from howdeep_analysis.agreement.ranks import correlate, ranks
from howdeep_analysis.agreement.results import Curve, Question
from howdeep_analysis.readout.replicates import Contrasts, contrasts_of
from howdeep_analysis.simulation.observers import deal_images, simulate_trials

CURVES = [
    Curve(model="net", layer=layer, depth=position / len(LAYERS))
    for position, layer in enumerate(LAYERS, 1)
]
DESIGNS = {
    f"{question}:{readouts}": (question, refitted.DESIGNS[readouts])
    for question in ("rt", "partial", "shift")
    for readouts in ("500-cross", "2000-250+250", "2000-84+434")
}
RT = Question(measure="rt", lower_is_easier=True)
PARTIAL = Question(controls=(LAYERS[0], "covariate"))
# What people go by: the weight of each layer, and of what no layer knows.
SHALLOW, DEEP = np.array([0.25, 0.25, 0.25, 0.25, 1]), np.array([0, 0, 0.25, 0.75, 1])
CAREFUL = refitted.OBSERVERS
NOISY = CAREFUL.model_copy(update={"noise": 2 * CAREFUL.noise, "bias": 0.3, "lapses": 0.1})


class Study:
    def __init__(self, fitted: dict, decisions: np.ndarray, number: int) -> None:
        self.number, self.answers = number, fitted["answers"]
        self.cues = refitted.cues(decisions, fitted, number)
        self.names = [f"{index:04}" for index in range(len(self.answers))]
        layers = [contrasts_of(*it) for it in zip(fitted["samples"], fitted["halves"], strict=True)]
        contrasts = Contrasts(np.array([layer.scores for layer in layers]), layers[0].weights)
        scores = fitted["scores"].astype(float)
        self.scored = ScoredImages(
            self.names, self.answers, fitted["photographs"], scores, contrasts
        )

    def observe(self, weights, observers=CAREFUL, seed=0) -> pd.DataFrame:
        """Whatever the seed, a participant of one name sees the same images."""
        rng = np.random.default_rng([self.number, 3])
        shown = deal_images(self.answers, *refitted.PEOPLE[len(self.answers)], rng)
        rng = np.random.default_rng([self.number, 4, seed])
        return simulate_trials(self.names, self.answers, weights @ self.cues, shown, observers, rng)

    def controlled(self) -> ScoredImages:
        """For the first layer, and for a rough measurement of what no layer knows."""
        noise = np.random.default_rng([self.number, 5]).normal(0, 0.5, len(self.answers))
        return self.scored.controlling_for([0], (self.cues[-1] + noise)[None])


def tune(studies: list[Study], question: Question, profile: list[float]) -> np.ndarray:
    """Weights of the cues with which the layers' mean leads over the last are `profile`."""
    first = len(LAYERS) - 1 - len(profile)
    held = [it.controlled().controls.values[: len(question.controls)] for it in studies]
    residuals = [Residuals.of(it.scored.scores, own) for it, own in zip(studies, held, strict=True)]

    def weights(free):
        return np.array([*[0.2] * first, *free, 1 - 0.2 * first - sum(free), 1])

    def misfit(free):
        rhos = []
        for study, own in zip(studies, residuals, strict=True):
            human = ranks(_stand_in(study, weights(free), question)[None])
            rhos.append(correlate(own.curves, own.unexplained(human))[first:, 0])
        mean = np.mean(rhos, axis=0)
        return mean[:-1] - mean[-1] - profile

    start = np.full(len(profile), 1 / len(LAYERS))
    return weights(least_squares(misfit, start, diff_step=0.1, max_nfev=5).x)


def _stand_in(study: Study, weights: np.ndarray, question: Question) -> np.ndarray:
    """Each image's ease as `Study.observe` would find it, roughly and many times faster."""
    ease, rng = weights @ study.cues, np.random.default_rng(study.number)
    evidence = ease / np.sqrt(np.mean(ease**2)) + rng.normal(0, CAREFUL.noise, (20, len(ease)))
    right = evidence > 0
    if question.measure == "accuracy":
        return right.mean(axis=0)
    rt = np.exp(rng.normal(-0.3 * evidence, 0.3))
    return -(rt * right).sum(axis=0) / right.sum(axis=0).clip(min=1) - 2 * ~right.any(axis=0)


def calibrate_rho(studies: list[Study], question: Question, draws: int) -> dict:
    figures, first = {}, 1 if question.controls else 0
    for truth, drop in ("equal", 0), ("drop", refitted.TRUE_DROP[len(studies[0].answers)]):
        weights = tune(studies, question, [0, drop, 0][first:])
        found, claims = {"rho": [], "lead": []}, []
        for study in studies:
            scored = study.controlled() if question.controls else study.scored
            rho = AlignedScores(study.observe(weights), scored, draws, study.number, question).rho()
            findings = reach_verdicts(CURVES, rho)
            claims.append(findings.verdicts[0].finding == "drop")
            found["rho"].append(rho.estimates[first:])
            found["lead"].append(findings.leads[first:-1])
        numbers = {name: as_numbers(rows) for name, rows in found.items()}
        figures |= {f"{truth}: coverage of {k}": coverage(v).mean() for k, v in numbers.items()}
        figures[f"{truth}: largest true lead"] = numbers["lead"][..., 0].mean(axis=0).max()
        figures[f"{truth}: drop claimed"] = np.mean(claims)
    return figures


def _conditions(first: pd.DataFrame, second: pd.DataFrame, others: bool = False) -> pd.DataFrame:
    second = second.assign(participant=second["participant"] + "b" * others)
    return pd.concat([first.assign(condition="1"), second.assign(condition="2")], ignore_index=True)


def _timed_by_the_first_layer(study: Study, trials: pd.DataFrame) -> pd.DataFrame:
    """RTs that say nothing of a trial's outcome, but give some images far more fast trials."""
    pace = study.cues[0][trials["image"].astype(int)]
    noise = np.random.default_rng([study.number, 6]).normal(size=len(trials))
    return trials.assign(rt_ms=500 - 50 * (pace / pace.std() + noise))


def _slow_is_deep(study: Study, shallow: pd.DataFrame, deep: pd.DataFrame) -> pd.DataFrame:
    is_slow = np.random.default_rng([study.number, 7]).random(len(deep)) < 0.5
    correct = np.where(is_slow, deep["correct"], shallow["correct"])
    return shallow.assign(correct=correct, rt_ms=deep["rt_ms"] + 1000 * is_slow)


def splits_of(study: Study) -> dict[str, tuple[str, pd.DataFrame]]:
    """Name -> what to split by, and the trials. In those named `none`, all use the same cues."""
    deep, noisy = study.observe(DEEP), study.observe(DEEP, NOISY, seed=1)
    shallow = study.observe(SHALLOW, seed=2)
    few = deep[deep["participant"].isin(deep["participant"].unique()[:20])]
    return {
        "none, other and noisier people": ("condition", _conditions(deep, noisy, others=True)),
        "none, RT follows the evidence": ("rt", deep),
        "none, RT follows the first layer": ("rt", _timed_by_the_first_layer(study, deep)),
        "none, 20 participants": ("participant", few),
        "true, conditions": ("condition", _conditions(shallow, deep)),
        "true, slow responses": ("rt", _slow_is_deep(study, shallow, deep)),
    }


def calibrate_shift(studies: list[Study], draws: int) -> dict:
    found = {}
    for study in studies:
        for name, (by, trials) in splits_of(study).items():
            trials, groups = split_trials(trials.dropna(subset="correct"), by)
            grouped = GroupedScores(trials, study.scored, draws, study.number, Question(by=by))
            found.setdefault(name, []).append(grouped.shifts(CURVES, groups)[0].shifts)
    figures = {}
    for name, results in found.items():
        figures[f"{name}: shift claimed"] = np.mean(
            [any(shift.is_evident for shift in shifts) for shifts in results]
        )
        if pairs := [[shifts[0].difference] for shifts in results if len(shifts) == 1]:
            numbers = as_numbers(pairs)
            figures[f"{name}: mean shift"] = numbers[..., 0].mean()
            figures[f"{name}: coverage"] = coverage(numbers).mean()
    return figures


def calibrate(archive: Path, folder: Path, name: str, count: int, draws: int) -> dict:
    """Name -> figure. Coverages and rates are shares of the studies."""
    question, design = DESIGNS[name]
    with threadpool_limits(1):
        pool = load_pool(archive, folder)
        decisions = refitted.ideal_decisions(pool, folder, design.classes)
        studies = [Study(fitted_study(pool, design, n, folder), decisions, n) for n in range(count)]
        if question == "shift":
            return calibrate_shift(studies, draws)
        return calibrate_rho(studies, RT if question == "rt" else PARTIAL, draws)
