"""Draws the figures, report.html and methods.md from a folder's results.json and tables alone."""

import base64
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from pydantic import ValidationError

from howdeep_analysis.report import behavior_tables, confusion_figures, curve_figures, image_figures
from howdeep_analysis.report.figure_style import ONE_COLUMN, Canvas, house_style, save
from howdeep_analysis.report.sentences import gaps, in_words
from howdeep_analysis.report.wording import Wording
from howdeep_analysis.results import OTHER_CORRELATIONS, Results, Role, human_accuracy, point_table
from howdeep_proto.analysis_folder import (
    FIGURES,
    METHODS,
    REPORT,
    RESULTS,
    Analysis,
    figure_name,
    new_analysis_folder,
    read_analysis,
)
from howdeep_proto.errors import InputError, validation_message
from howdeep_proto.progress import Progress, silent

_TEMPLATES = Environment(
    loader=PackageLoader("howdeep_analysis.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "in_words": in_words,
    "summary_table": behavior_tables.summary_table,
    "anova_sentence": behavior_tables.anova_sentence,
    "tukey_table": behavior_tables.tukey_table,
    "count": "{:,}".format,
    "fixed": lambda value, digits=2: "n/a" if pd.isna(value) else f"{value:z.{digits}f}",
}
_MARKDOWN = re.compile(r"[\\`*<>\[\]&$~]|\b_|_\b")


def redraw(folder: Path) -> None:
    analysis = read_analysis(folder)
    with new_analysis_folder(folder) as draft:
        draw_report(analysis, draft)


def results_of(analysis: Analysis) -> Results:
    try:
        return Results.model_validate(analysis.results)
    except ValidationError as error:
        raise InputError(
            f"{RESULTS} is damaged ({validation_message(error.errors())}). Run `howdeep analyze` "
            "again."
        ) from None


def draw_report(analysis: Analysis, draft: Path, progress: Progress = silent) -> None:
    results = results_of(analysis)
    table = point_table(results.points, results.agreement)
    plans = plan_figures(results, table, analysis)
    figures: dict[tuple[str, str], dict[str, object]] = {}
    folder = draft / FIGURES
    folder.mkdir()
    with house_style():
        for (kind, model), plan in plans.items():
            progress("Figures", len(figures), len(plans))
            name, canvas = figure_name(kind, model), Canvas()
            plan(canvas)
            save(canvas.figure, folder, name)
            figures[kind, model] = {
                "name": name,
                "wide": canvas.figure.get_figwidth() > ONE_COLUMN,
                "svg": base64.b64encode((folder / f"{name}.svg").read_bytes()).decode(),
            }
    progress("Figures", len(figures), len(plans))

    values: dict[str, Any] = dict(results) | {"table": table.to_dict("records")}
    values["words"] = Wording(results.agreement.question)
    methods = " ".join(_TEMPLATES.get_template("methods.txt").render(values).split())
    page = _TEMPLATES.get_template(REPORT).render(
        values,
        figures=figures,
        methods=methods,
        gaps=gaps(results.agreement, [*OTHER_CORRELATIONS, "error_consistency"]),
    )
    (draft / REPORT).write_text(page, encoding="utf-8")
    markdown = _MARKDOWN.sub(r"\\\g<0>", methods)
    (draft / METHODS).write_text(f"# Methods\n\n{markdown}\n", encoding="utf-8")


def plan_figures(
    results: Results, table: pd.DataFrame, analysis: Analysis
) -> dict[tuple[str, str], Callable[[Canvas], None]]:
    """By kind and, where each model has its own, by model."""
    agreement, accuracy = results.agreement, human_accuracy(results.behavior)
    ceiling, words = agreement.reliability.ceiling, Wording(agreement.question)
    chance = 1 / (len(results.stimuli.classes) or 2)
    plans: dict[tuple[str, str], Callable[[Canvas], None]] = {
        ("accuracy", ""): partial(
            curve_figures.by_depth, table, "accuracy", accuracy, chance, words
        ),
        ("agreement", ""): partial(curve_figures.by_depth, table, "rho", ceiling, 0, words),
    }
    for verdict in agreement.verdicts:
        model = verdict.model
        rows = table[(table["control"] == Role.MODEL) & (table["model"] == model)]
        scores = _scores_of(model, rows, analysis)
        plans["layers", model] = partial(curve_figures.by_layer, rows, accuracy, words)
        plans["measures", model] = partial(curve_figures.other_measures, rows, words)
        plans["scores", model] = partial(
            image_figures.human_against_model, rows, scores, analysis.images, words
        )
        if confusions := results.confusions:
            plans["confusions", model] = partial(confusion_figures.matrices, confusions, model)
        if agreement.conditions:
            plans["conditions", model] = partial(
                curve_figures.by_condition, rows, agreement.conditions, words
            )
        if agreement.groups:
            plans["groups", model] = partial(
                curve_figures.by_condition, rows, agreement.groups, words
            )
    for found in agreement.depth_shifts:
        if found.shifts:
            plans["shifts", found.model] = partial(curve_figures.depth_shifts, found)
    if results.rt:
        plans["rt", ""] = partial(image_figures.reaction_times, results.rt)
    if results.gallery.images:
        plans["disagreements", ""] = partial(image_figures.disagreements, results.gallery)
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
