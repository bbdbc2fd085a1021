"""Which figures a result has, and what each is drawn from."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from howdeep_analysis.figures import curves, images
from howdeep_analysis.figures.confusions import matrices
from howdeep_analysis.figures.style import Canvas
from howdeep_analysis.results import Results, Role, human_accuracy
from howdeep_analysis.wording import Wording
from howdeep_proto.analysis_folder import RESULTS, Analysis
from howdeep_proto.errors import InputError


def plan_figures(
    results: Results, table: pd.DataFrame, analysis: Analysis
) -> dict[tuple[str, str], Callable[[Canvas], None]]:
    """By kind and, where each model has its own, by model."""
    agreement, accuracy = results.agreement, human_accuracy(results.behavior)
    ceiling, words = agreement.reliability.ceiling, Wording(agreement.question)
    chance = 1 / (len(results.stimuli.classes) or 2)
    plans: dict[tuple[str, str], Callable[[Canvas], None]] = {
        ("accuracy", ""): partial(curves.by_depth, table, "accuracy", accuracy, chance, words),
        ("agreement", ""): partial(curves.by_depth, table, "rho", ceiling, 0, words),
        ("polynomials", ""): partial(
            curves.as_in_the_paper, table, {"accuracy": accuracy, "rho": ceiling}, words
        ),
    }
    for verdict in agreement.verdicts:
        model = verdict.model
        rows = table[(table["control"] == Role.MODEL) & (table["model"] == model)]
        scores = _scores_of(model, rows, analysis)
        plans["layers", model] = partial(curves.by_layer, rows, accuracy, words)
        plans["measures", model] = partial(curves.other_measures, rows, words)
        plans["scores", model] = partial(
            images.human_against_model, rows, scores, analysis.images, words
        )
        if confusions := results.confusions:
            plans["confusions", model] = partial(matrices, confusions, model)
        if agreement.conditions:
            plans["conditions", model] = partial(
                curves.by_condition, rows, agreement.conditions, words
            )
        if agreement.groups:
            plans["groups", model] = partial(curves.by_condition, rows, agreement.groups, words)
    for found in agreement.depth_shifts:
        if found.shifts:
            plans["shifts", found.model] = partial(curves.depth_shifts, found)
    if results.rt:
        plans["rt", ""] = partial(images.reaction_times, results.rt)
    if galleries := [it for it in results.galleries if it.model == agreement.verdicts[0].model]:
        plans["disagreements", ""] = partial(images.disagreements, galleries[-1])
    return plans


def _scores_of(model: str, rows: pd.DataFrame, analysis: Analysis) -> pd.DataFrame:
    """(images, layers), joined by name: the tables may have been sorted since they were written."""
    scores = analysis.scores[analysis.scores["model"] == model]
    scores = scores.drop_duplicates(["image", "layer"], keep=False)
    wide = scores.pivot(index="image", columns="layer", values="score")
    wide = wide.reindex(index=analysis.images["image"], columns=rows["layer"])
    if wide.isna().any(axis=None) or len(wide) != analysis.results["agreement"]["images"]:
        raise InputError(
            f"scores.csv and images.csv no longer match {RESULTS}. Run `howdeep analyze` again."
        )
    return wide
