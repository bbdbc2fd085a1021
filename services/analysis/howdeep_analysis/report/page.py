"""Draws the figures, report.html and methods.md from a folder's results.json and tables alone."""

import base64
from pathlib import Path

from pydantic import ValidationError

from howdeep_analysis.figures.plans import plan_figures
from howdeep_analysis.figures.style import ONE_COLUMN, Canvas, house_style, save
from howdeep_analysis.report.methods import as_markdown, methods_of
from howdeep_analysis.report.templating import TEMPLATES
from howdeep_analysis.results import Results, point_table
from howdeep_analysis.wording import Wording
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

    methods = methods_of(results)
    page = TEMPLATES.get_template(REPORT).render(
        dict(results),
        table=table.to_dict("records"),
        words=Wording(results.agreement.question),
        figures=figures,
        methods=methods,
    )
    (draft / REPORT).write_text(page, encoding="utf-8")
    (draft / METHODS).write_text(as_markdown(methods), encoding="utf-8")
