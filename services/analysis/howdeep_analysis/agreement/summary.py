"""From trials and model scores to agreement per layer, with its uncertainty."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.correlations import PLAIN, AlignedScores, ScoredImages
from howdeep_analysis.agreement.findings import reach_verdicts
from howdeep_analysis.agreement.groups import GROUP, MAX_CONDITIONS, GroupedScores, split_trials
from howdeep_analysis.agreement.measures import counted
from howdeep_analysis.agreement.results import (
    Agreement,
    ConditionAgreement,
    Curve,
    DepthShifts,
    LayerAgreement,
    Question,
)
from howdeep_analysis.behavior.conditions import natural_order
from howdeep_proto.errors import InputError, listing

DRAWS = 2000


def measure_agreement(
    people: pd.DataFrame,
    curves: Sequence[Curve],
    scored: ScoredImages,
    draws: int = DRAWS,
    seed: int = 0,
    question: Question = PLAIN,
) -> Agreement:
    """Everything in docs/agreement.md. Images that nobody answered are left out.

    `people` is `Trials.table`, or a table of `image` and `score`.
    """
    people = counted(people, question)
    _check(people, scored, curves)

    def align(trials: pd.DataFrame) -> AlignedScores:
        return AlignedScores(trials, scored, draws, seed, question)

    aligned = align(people)
    rho = aligned.rho()
    findings = reach_verdicts(curves, rho)
    columns = {name: it.estimates for name, it in ({"rho": rho} | aligned.other_rhos()).items()}
    columns["paper_rho"], paper_inter_subject = aligned.paper()
    columns["lead"] = findings.leads
    columns["error_consistency"] = aligned.error_consistency()

    names = sorted(set(people.get("condition", [])), key=natural_order)
    conditions = [
        _condition(name, align(people[people["condition"] == name]), curves)
        for name in (names if 1 < len(names) <= MAX_CONDITIONS else [])
    ]
    groups: list[ConditionAgreement] = []
    shifts: tuple[DepthShifts, ...] = ()
    if question.by:
        grouped, names = split_trials(people, question.by)
        groups = conditions
        if question.by != "condition":
            parts = dict(iter(grouped.groupby(GROUP)))
            groups = [_condition(name, align(parts[name]), curves) for name in names]
        shifts = GroupedScores(grouped, scored, draws, seed, question).shifts(curves, names)
    return Agreement(
        question=question,
        images=aligned.images,
        participants=aligned.participants,
        image_sets=len(aligned.set_sizes),
        lone_participants=aligned.lone_participants,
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
        groups=tuple(groups),
        depth_shifts=shifts,
    )


def _condition(name: str, aligned: AlignedScores, curves: Sequence[Curve]) -> ConditionAgreement:
    rho = aligned.rho()
    return ConditionAgreement(
        condition=name,
        lone_participants=aligned.lone_participants,
        participants=aligned.participants,
        images=aligned.measured_images,
        reliability=aligned.reliability(),
        rho=tuple(rho.estimates),
        verdicts=reach_verdicts(curves, rho).verdicts,
    )


def _check(people: pd.DataFrame, scored: ScoredImages, curves: Sequence[Curve]) -> None:
    if scored.scores.shape != (len(curves), len(set(scored.names))):
        raise ValueError("scores must have one row for each curve and one column for each image")
    if people.empty:
        raise InputError("No trial has an answer. Check the trial file and --timeouts.")
    if unknown := sorted(set(people["image"].unique()) - set(scored.names)):
        raise InputError(f"There are no model scores for the images {listing(unknown)}.")
    finite = [np.isfinite(row).all() for row in scored.scores]
    if broken := [f"{c.model} {c.layer}" for c, ok in zip(curves, finite, strict=True) if not ok]:
        raise InputError(f"Some scores of {listing(broken)} are not finite. Check the weights.")
