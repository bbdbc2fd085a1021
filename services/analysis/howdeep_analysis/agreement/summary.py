"""From trials and model scores to agreement per layer, with its uncertainty."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from howdeep_analysis.agreement.correlations import AlignedScores
from howdeep_analysis.agreement.findings import reach_verdicts
from howdeep_analysis.agreement.measures import human_score
from howdeep_analysis.agreement.results import Agreement, ConditionAgreement, Curve, LayerAgreement
from howdeep_analysis.behavior.conditions import natural_order
from howdeep_proto.errors import InputError, listing

DRAWS = 2000
MAX_CONDITIONS = 50


def measure_agreement(
    people: pd.DataFrame,
    images: Sequence[str],
    answers: ArrayLike,
    curves: Sequence[Curve],
    scores: ArrayLike,
    draws: int = DRAWS,
    seed: int = 0,
) -> Agreement:
    """Everything in docs/agreement.md.

    `people` is `Trials.table`, or a table of `image` and `score`. `scores` is (curves, images),
    positive where the readout gives the right one of `answers`. Images that nobody answered are
    left out.
    """
    people = people[~np.isnan(human_score(people).values)]
    stimuli = pd.DataFrame(np.asarray(scores, np.float64).T, index=pd.Index(images))
    right_answers = pd.Series(np.asarray(answers, np.intp), index=stimuli.index)
    _check(people, stimuli, curves)

    def align(trials: pd.DataFrame) -> AlignedScores:
        return AlignedScores(trials, stimuli, right_answers, draws, seed)

    aligned = align(people)
    rho = aligned.rho()
    findings = reach_verdicts(curves, rho)
    columns = {name: it.estimates for name, it in ({"rho": rho} | aligned.other_rhos()).items()}
    columns["paper_rho"], paper_inter_subject = aligned.paper()
    columns["error_consistency"] = aligned.error_consistency()

    names = sorted(set(people.get("condition", [])), key=natural_order)
    conditions = [
        _condition(name, align(people[people["condition"] == name]), curves)
        for name in (names if 1 < len(names) <= MAX_CONDITIONS else [])
    ]
    return Agreement(
        images=aligned.images,
        participants=aligned.participants,
        image_sets=len(aligned.set_sizes),
        lone_participants=int((aligned.set_sizes == 1).sum()),
        draws=draws,
        seed=seed,
        layers=tuple(
            LayerAgreement.model_validate(
                dict(curve, p_peak=findings.p_peak.get(row))
                | {name: column[row] for name, column in columns.items()}
            )
            for row, curve in enumerate(curves)
        ),
        verdicts=findings.verdicts,
        comparisons=findings.comparisons,
        reliability=aligned.reliability(),
        human_error_consistency=aligned.human_error_consistency(),
        paper_inter_subject=paper_inter_subject,
        conditions=tuple(conditions),
    )


def _condition(name: str, aligned: AlignedScores, curves: Sequence[Curve]) -> ConditionAgreement:
    rho = aligned.rho()
    return ConditionAgreement(
        condition=name,
        participants=aligned.participants,
        images=aligned.images,
        reliability=aligned.reliability(),
        rho=tuple(rho.estimates),
        verdicts=reach_verdicts(curves, rho).verdicts,
    )


def _check(people: pd.DataFrame, stimuli: pd.DataFrame, curves: Sequence[Curve]) -> None:
    if len(curves) != stimuli.shape[1] or not stimuli.index.is_unique:
        raise ValueError("scores must have one row for each curve and one column for each image")
    if people.empty:
        raise InputError("No trial has an answer. Check the trial file and --timeouts.")
    if unknown := sorted(set(people["image"].unique()) - set(stimuli.index)):
        raise InputError(f"There are no model scores for the images {listing(unknown)}.")
    finite = np.isfinite(stimuli.to_numpy()).all(axis=0)
    if broken := [f"{c.model} {c.layer}" for c, ok in zip(curves, finite, strict=True) if not ok]:
        raise InputError(f"Some scores of {listing(broken)} are not finite. Check the weights.")
