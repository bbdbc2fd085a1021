"""From trials and model scores to agreement per layer, with its uncertainty."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from howdeep_analysis.agreement.correlations import Study
from howdeep_analysis.agreement.findings import judge
from howdeep_analysis.agreement.results import Agreement, ConditionAgreement, Curve, LayerAgreement
from howdeep_analysis.behavior.conditions import natural_order
from howdeep_proto.errors import InputError, listing

DRAWS = 2000
MAX_CONDITIONS = 50


def measure_agreement(
    people: pd.DataFrame,
    images: Sequence[str],
    is_target: ArrayLike,
    curves: Sequence[Curve],
    scores: ArrayLike,
    draws: int = DRAWS,
    seed: int = 0,
) -> Agreement:
    """Everything in docs/agreement.md.

    `people` is `Trials.table`, or a table of `image` and `score`. `scores` is (curves, images),
    positive where the readout is right. Images that nobody answered are left out.
    """
    if "participant" not in people:
        people = people.rename(columns={"score": "correct"})
    people = people[people["correct"].notna()]
    stimuli = pd.DataFrame(np.asarray(scores, np.float64).T, index=pd.Index(images))
    targets = pd.Series(np.asarray(is_target, bool), index=stimuli.index)
    _check(people, stimuli, curves)
    study = Study(people, stimuli, targets, draws, seed)
    rho = study.rho()
    findings = judge(curves, rho)
    paper_rho, paper_inter_subject = study.paper()
    columns = {
        "rho": rho.estimates,
        "rho_targets": study.rho(study.is_target).estimates,
        "rho_distractors": study.rho(~study.is_target).estimates,
        "rho_unadjusted": study.rho_unadjusted().estimates,
        "rho_rt": study.rho_rt().estimates,
        "error_consistency": study.error_consistency(),
        "paper_rho": paper_rho,
    }
    notes = study.notes()

    names = sorted(set(people.get("condition", [])), key=natural_order)
    if len(names) > MAX_CONDITIONS:
        notes.append(f"There are over {MAX_CONDITIONS} conditions, so none has its own curve.")
    conditions = [
        _condition(
            name,
            Study(people[people["condition"] == name], stimuli, targets, draws, seed),
            curves,
        )
        for name in (names if 1 < len(names) <= MAX_CONDITIONS else [])
    ]
    return Agreement(
        images=len(study.is_target),
        participants=study.participants,
        image_sets=len(study.set_sizes),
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
        reliability=study.reliability(),
        human_error_consistency=study.human_error_consistency(),
        paper_inter_subject=paper_inter_subject,
        conditions=tuple(conditions),
        notes=tuple(notes),
    )


def _condition(name: str, study: Study, curves: Sequence[Curve]) -> ConditionAgreement:
    rho = study.rho()
    return ConditionAgreement(
        condition=name,
        participants=study.participants,
        images=len(study.is_target),
        reliability=study.reliability(),
        rho=tuple(rho.estimates),
        verdicts=judge(curves, rho).verdicts,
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
