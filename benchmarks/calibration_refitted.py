"""The part of `benchmarks.calibration` that fits readouts to real features in every study."""

from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import ndtr
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from benchmarks.harness.coverage import as_numbers, coverage
from benchmarks.harness.pool import LAYERS, VIEWS, Pool, load_pool
from benchmarks.harness.refitted_studies import Design, fitted_study
from howdeep_analysis.agreement.correlations import AlignedScores, ScoredImages
from howdeep_analysis.agreement.findings import reach_verdicts
from howdeep_analysis.agreement.ranks import correlate, ranks
from howdeep_analysis.agreement.results import Curve
from howdeep_analysis.confusions.summary import LayerMargins, NamedImages, measure_confusions
from howdeep_analysis.readout.many_classes import margins_of
from howdeep_analysis.readout.replicates import Contrasts, contrasts_of
from howdeep_analysis.simulation.observers import class_decisions, deal_images, simulate_trials
from howdeep_proto.options.observers import Observers
from howdeep_proto.parallel import CORES

DESIGNS = {
    str(design): design
    for design in (
        Design(stimuli, training, families)
        for stimuli in (500, 2000)
        for training in (None, (250, 250), (434, 84))
        for families in (False, True)
    )
} | {"2000-250+250-1x256": Design(2000, (250, 250), False, unit_samples=1)}
DESIGNS["500-300-10-classes"] = Design(500, (30,) * 10, False)
PEOPLE = {500: (20, 1), 2000: (204, 6)}
"""Stimuli -> participants and image sets."""
PEOPLE_FOR_I2N = (30, 1)
OBSERVERS = Observers(noise=0.7, image_noise=0)
PHOTOGRAPH_NOISE, VIEW_NOISE = 0.5, 0.2
TRUE_DROP = {500: 0.1, 2000: 0.05}
"""Stimuli -> the lead of the second layer over the last, where observers are tuned to a drop."""
CURVES = [
    Curve(model=model, layer=layer, depth=depth)
    for model in ("now", "fixed")
    for depth, layer in enumerate(LAYERS)
]


def ideal_decisions(pool: Pool, folder: Path, classes: int) -> np.ndarray:
    """(layers, photographs, views): each layer's readout, had it all units and the whole pool.

    Of many classes, there is a last axis of classes.
    """
    if not (path := folder / f"decisions{f'-{classes}' * (classes > 2)}.npy").exists():
        answers = pool.answers(classes).repeat(VIEWS)
        signs = np.where(answers if classes == 2 else np.eye(classes)[answers], 1.0, -1.0)
        rows = []
        for layer in pool.features:
            features = layer.reshape(len(signs), -1).astype(np.float32)
            features = (features - features.mean(0)) / features.std(0).clip(0.01)
            ridge = Ridge(alpha=len(signs), fit_intercept=False).fit(features, signs.astype("f4"))
            rows.append(scale(ridge.predict(features).astype(float)))
        np.save(path, np.reshape(rows, pool.features.shape[:3] + signs.shape[1:]))
    return np.load(path)


def cues(decisions: np.ndarray, study: dict, number: int) -> np.ndarray:
    """(layers + 1, stimuli): each layer's evidence for the right answer, and what none knows.

    Of many classes these are margins, with a last axis of rivals.
    """
    rng, answers = np.random.default_rng([number, 1]), study["answers"]
    photographs, per_class = decisions.shape[1], decisions.shape[3:]
    unknown = rng.normal(0, PHOTOGRAPH_NOISE, (photographs, *per_class))[study["photographs"]]
    unknown += rng.normal(0, VIEW_NOISE, unknown.shape)
    known = decisions[:, study["photographs"], study["views"]]
    if per_class:
        return np.array([margins_of(cue, answers) for cue in (*known, unknown)])
    return np.vstack([known * (2 * answers - 1), unknown])


def share_right(ease: np.ndarray, answers: np.ndarray, number: int) -> np.ndarray:
    """A quick stand-in for the observers' scores."""
    rng = np.random.default_rng(number)
    if ease.ndim == 1:
        return (rng.random((24, len(ease))) < ndtr(ease / OBSERVERS.noise / 1.2)).mean(axis=0)
    decisions = class_decisions(answers, ease).astype(np.float32)
    noise = 1.2 * OBSERVERS.noise * rng.standard_normal((12, *decisions.shape), np.float32)
    return ((decisions + noise).argmax(axis=2) == answers).mean(axis=0)


def tune(studies: list[dict], evidence: list[np.ndarray], profile: list[float]) -> np.ndarray:
    """Weights of the cues with which the layers' mean leads over the last are `profile`."""
    ranked = [ranks(study["scores"].astype(float)) for study in studies]

    def weights(free):
        return np.array([*free, 1 - sum(free), 1])

    def misfit(free):
        rhos = []
        for number, (model, own) in enumerate(zip(ranked, evidence, strict=True)):
            human = share_right(_mix(weights(free), own), studies[number]["answers"], number)
            rhos.append(correlate(model, ranks(human[None]))[:, 0])
        mean = np.mean(rhos, axis=0)
        return mean[:-1] - mean[-1] - profile

    start = np.full(len(profile), 1 / len(LAYERS))
    return weights(least_squares(misfit, start, diff_step=0.1, max_nfev=6).x)


def _mix(weights: np.ndarray, cues: np.ndarray) -> np.ndarray:
    return weights @ cues if cues.ndim == 2 else np.tensordot(weights, cues, 1)


def observe(
    study: dict, ease: np.ndarray, number: int, people: tuple[int, int]
) -> tuple[list[str], pd.DataFrame]:
    """The stimuli's names, and the trials."""
    rng, answers = np.random.default_rng([number, 2]), study["answers"]
    names = [f"{index:04}" for index in range(len(answers))]
    shown = deal_images(answers, *people, rng)
    return names, simulate_trials(names, answers, ease, shown, OBSERVERS, rng)


def confusion_figures(studies: list[dict], eases: list[np.ndarray]) -> dict:
    found = []
    for number, (study, ease) in enumerate(zip(studies, eases, strict=True)):
        names, trials = observe(study, ease, number, PEOPLE_FOR_I2N)
        classes = tuple(map(str, np.unique(study["answers"])))
        images = NamedImages(names, classes, study["answers"], study["photographs"])
        parts = (
            study[name].astype(float) for name in ("margins", "sample_margins", "half_margins")
        )
        layers = {
            ("", layer): LayerMargins(margins, contrasts_of(samples, halves))
            for layer, margins, samples, halves in zip(LAYERS, *parts, strict=True)
        }
        trials = trials.assign(timeout=trials["correct"].isna())
        found.append(measure_confusions(trials, images, layers, number))
    figures = {}
    for name in found[0].ceilings:
        for title, rows in {
            name: [[layer.estimates[name] for layer in it.layers] for it in found],
            f"the ceiling of {name}": [[it.ceilings[name]] for it in found],
        }.items():
            figures[f"mean of {title}"] = as_numbers(rows)[..., 0].mean()
            figures[f"coverage of {title}"] = coverage(as_numbers(rows)).mean()
    return figures


def analyse(study: dict, ease: np.ndarray, number: int, draws: int) -> AlignedScores:
    """For `CURVES`. The model `fixed` has one sample of units, and its scores count as fixed."""
    names, trials = observe(study, ease, number, PEOPLE[len(study["answers"])])
    scores = np.vstack([study["scores"], study["samples"][:, 0]]).astype(float)
    layers = [contrasts_of(*pair) for pair in zip(study["samples"], study["halves"], strict=True)]
    refits = np.array([layer.scores for layer in layers])
    contrasts = Contrasts(np.vstack([refits, np.zeros_like(refits)]), layers[0].weights)
    scored = ScoredImages(names, study["answers"], study["photographs"], scores, contrasts)
    return AlignedScores(trials, scored, draws, number)


def calibrate(archive: Path, folder: Path, count: int, draws: int, design: Design) -> dict:
    """Name -> figure. Coverages and rates are shares of the studies."""
    with threadpool_limits(1):
        pool = load_pool(archive, folder)
        decisions = ideal_decisions(pool, folder, design.classes)
        studies = [fitted_study(pool, design, number, folder) for number in range(count)]
        evidence = [cues(decisions, study, number) for number, study in enumerate(studies)]
        figures = {"shuffled accuracy": np.mean([study["shuffled"] > 0 for study in studies])}
        for truth, drop in ("equal", 0), ("drop", TRUE_DROP[design.stimuli]):
            weights = tune(studies, evidence, [0, drop, 0])
            eases = [_mix(weights, own) for own in evidence]
            aligned = (
                analyse(study, eases[number], number, draws) for number, study in enumerate(studies)
            )
            figures |= _figures(aligned, truth)
            if design.classes > 2 and truth == "equal":
                figures |= confusion_figures(studies, eases)
    return figures


def _figures(studies: Iterable[AlignedScores], truth: str) -> dict:
    found = {"rho": [], "lead": [], "kappa": []}
    claims = []
    for aligned in studies:
        rho = aligned.rho()
        findings = reach_verdicts(CURVES, rho)
        claims.append([verdict.finding == "drop" for verdict in findings.verdicts])
        found["rho"].append(rho.estimates)
        found["lead"].append(findings.leads)
        if truth == "equal":
            found["kappa"].append(aligned.error_consistency())
    figures = {}
    for position, model in enumerate(("now", "fixed")):
        first = position * len(LAYERS)
        figures[f"{model}, {truth}: drop claimed"] = np.mean(claims, axis=0)[position]
        for name, rows in found.items():
            layers = slice(first, first + len(LAYERS) - (name == "lead"))
            if rows:
                numbers = as_numbers([row[layers] for row in rows])
                figures[f"{model}, {truth}: coverage of {name}"] = coverage(numbers).mean()
            if name == "lead":
                figures[f"{model}, {truth}: largest true lead"] = numbers[..., 0].mean(0).max()
    return figures


def calibrate_all(archive: Path, folder: Path, names: list[str], count: int, draws: int) -> list:
    for classes in {DESIGNS[name].classes for name in names}:
        ideal_decisions(load_pool(archive, folder), folder, classes)
    with ProcessPoolExecutor(CORES, get_context("spawn")) as workers:
        designs = [DESIGNS[name] for name in names]
        return list(workers.map(partial(calibrate, archive, folder, count, draws), designs))
