"""Accuracy and agreement against depth. Each function takes rows of `point_table`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.polynomial import Polynomial

from howdeep_analysis.agreement.results import ConditionAgreement, DepthShifts, Estimate
from howdeep_analysis.figures.style import (
    FAINT,
    GREY,
    ONE_COLUMN,
    TWO_COLUMNS,
    Canvas,
    colours,
    height_of,
    ink,
    label,
    pens,
    width_of,
)
from howdeep_analysis.results import Role
from howdeep_analysis.wording import Wording

Legend = list[tuple[str, Any]]
"""Each name with the artist, or artists, that stand for it."""

_DEGREES = {"accuracy": 2, "rho": 3}  # As in the paper.
_LEVELS = {"accuracy": "people's accuracy", "rho": "noise ceiling"}
MOST_TOLD_APART = 12
_MOST_NAMED_SHIFTS = 40


def by_depth(
    table: pd.DataFrame,
    column: str,
    people: Estimate,
    chance: float,
    words: Wording,
    canvas: Canvas,
) -> None:
    """The `accuracy` or `rho` of all models, the controls and people."""
    axes = canvas.open(ONE_COLUMN, 2.6)
    legend: Legend = []
    controls: dict[str, Any] = {}
    models = list(_models(table))
    for model, rows, pen in models:
        own = table[table["model"] == model]
        legend.append((model, axes.plot(rows["depth"], rows[column], zorder=3, **pen)[0]))
        if column == "rho":
            _band(axes, rows["depth"], rows, pen["color"], 0.16 / len(models) ** 0.5)
        if (own["control"] == Role.SAMPLE).any():
            samples = own[own["control"].isin([Role.MODEL, Role.SAMPLE])]
            spread = samples.groupby("layer", sort=False)[column]
            axes.vlines(rows["depth"], spread.min(), spread.max(), color=pen["color"], lw=0.9)
            controls["range over seeds"] = Line2D([], [], color=GREY, marker="|", ms=6, ls="")
        untrained = table[
            (table["control"] == Role.UNTRAINED) & (table["model"] == f"untrained:{model}")
        ]
        for name, control, dashes in (
            ("untrained", untrained, "--"),
            ("shuffled labels", own[own["control"] == Role.SHUFFLED], ":"),
        ):
            if len(control):
                thin: dict[str, Any] = {"ls": dashes, "lw": 0.8, "marker": ".", "ms": 2}
                faded = {"color": pen["color"], "alpha": 1 if len(models) == 1 else 0.45}
                axes.plot(control["depth"], control[column], **faded, **thin)
                controls[name] = Line2D([], [], color=GREY, **thin)
    for value in table[column][table["control"] == Role.PIXELS].dropna():
        (controls["pixels"],) = axes.plot(0, value, "x", color=ink())
    legend += _level(axes, people, _LEVELS[column])
    axes.axhline(chance, color=FAINT, linewidth=0.6, zorder=0)
    _label_depth_axes(axes, column, words)
    canvas.legend([*legend, *controls.items()])


def as_in_the_paper(
    table: pd.DataFrame, people: dict[str, Estimate], words: Wording, canvas: Canvas
) -> None:
    """Its Figure 3a and 3b, with their polynomials. `people` has the level for either column."""
    legend: Legend = []
    panels = canvas.open_panels(TWO_COLUMNS, 2.4, 2, columns=2)
    for axes, (column, degree) in zip(panels, _DEGREES.items(), strict=True):
        for model, rows, pen in _models(table):
            known = rows.dropna(subset=column)
            (points,) = axes.plot(known["depth"], known[column], ls="", zorder=3, **pen)
            if known["depth"].nunique() > degree + 1:  # Or it would pass through every point.
                x, y = Polynomial.fit(known["depth"], known[column], degree).linspace(60)
                axes.plot(x, y.clip(-1, 1), color=pen["color"])
            if axes is panels[0]:
                legend.append((model, points))
        if _level(axes, people[column], _LEVELS[column]):
            axes.annotate(
                _LEVELS[column],
                (0, people[column].value or 0),
                (0, -3),
                textcoords="offset points",
                va="top",
            )
        _label_depth_axes(axes, column, words)
    canvas.legend(legend)


def by_layer(rows: pd.DataFrame, people: Estimate, words: Wording, canvas: Canvas) -> None:
    """One model's agreement above its accuracy. In one panel, each would get the other's scale."""
    (upper, lower), x = _layer_panels(rows, canvas, 2)
    agreement, accuracy = pens(2)
    _band(upper, x, rows, agreement["color"], 0.16)
    legend: Legend = [("agreement", upper.plot(x, rows["rho"], **agreement)[0])]
    upper.set_ylabel(_rho_label(words, 1.5))
    if (tied := rows["tied"].to_numpy()).any():
        ring: dict[str, Any] = {"ms": 2.2 * rcParams["lines.markersize"], "mfc": "none"}
        rings = upper.plot(x[tied], rows["rho"][tied], "o", color=agreement["color"], **ring)
        legend.append(("may be the peak", rings[0]))
    legend.append(("accuracy", lower.plot(x, rows["accuracy"], **accuracy)[0]))
    lower.set_ylabel("Accuracy\n(fraction correct)")
    canvas.legend(legend + _level(lower, people, _LEVELS["accuracy"]))


def other_measures(rows: pd.DataFrame, words: Wording, canvas: Canvas) -> None:
    is_plain = words.question.is_plain
    names = {
        "rho": "all images",
        "rho_targets": "targets only",
        "rho_distractors": "distractors only",
    }
    if is_plain:  # The last two are about accuracy and RT, whatever the question.
        names |= {"rho_unadjusted": "unadjusted", "rho_rt": "against reaction time"}
    if words.question.controls:
        names["rho_uncontrolled"] = "without the controls"
    [axes], x = _layer_panels(rows, canvas)
    legend: Legend = [
        (name, axes.plot(x, rows[column], lw=0.8, **pen)[0])
        for (column, name), pen in zip(names.items(), pens(len(names)), strict=True)
        if rows[column].notna().any()
    ]
    axes.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
    axes.set_ylabel("Spearman's rho" if is_plain else _rho_label(words))
    canvas.legend(legend)


def by_condition(
    rows: pd.DataFrame, conditions: Sequence[ConditionAgreement], words: Wording, canvas: Canvas
) -> None:
    count = len(conditions)
    is_crowded = count <= MOST_TOLD_APART and count * len(rows) > 50
    [axes], x = _layer_panels(rows, canvas, is_wide=is_crowded)
    axes.set_ylabel(_rho_label(words))
    axes.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
    if count > MOST_TOLD_APART:
        values = np.array([[it.rho[row].value for it in conditions] for row in rows.index], float)
        each, *_ = axes.plot(x, values, color=GREY, alpha=0.4, lw=0.5, marker=".", ms=1)
        (mean,) = axes.plot(x, pd.DataFrame(values).mean(axis=1), **pens(1)[0])
        canvas.legend([(f"each of {count:,}", each), ("their mean", mean)])
        return
    legend: Legend = []
    # Side by side, so that no interval hides another.
    offsets = (np.arange(count) - (count - 1) / 2) * min(0.15, 0.55 / count)
    for condition, pen, offset in zip(conditions, pens(count), offsets, strict=True):
        value, low, high = _numbers([condition.rho[row] for row in rows.index])
        axes.vlines(x + offset, low, high, color=pen["color"], alpha=0.45, lw=0.6)
        (line,) = axes.plot(x + offset, value, lw=0.8, **pen)
        legend.append((condition.condition or "(none)", line))
    canvas.legend(legend)


def depth_shifts(found: DepthShifts, canvas: Canvas) -> None:
    """A row for each comparison. Those with the mean of all groups are in order of size."""
    shifts = list(found.shifts)
    if shifts[0].against is None:
        shifts.sort(key=lambda shift: shift.difference.value or 0)
    named = shifts if len(shifts) <= _MOST_NAMED_SHIFTS else []
    names = [f"{it.group} minus {it.against or 'the mean'}" for it in named]
    width = TWO_COLUMNS if any(width_of(name) > ONE_COLUMN / 2 for name in names) else ONE_COLUMN
    names = [label(name, width / 2) for name in names]
    row_height = 1.1 * height_of(names or [""])
    axes = canvas.open(width, 0.85 + row_height * min(len(shifts), _MOST_NAMED_SHIFTS))
    legend: Legend = []
    for name, is_evident, tint in (("evident", True, colours(1)[0]), ("not evident", False, GREY)):
        if rows := [row for row, shift in enumerate(shifts) if shift.is_evident == is_evident]:
            value, low, high = _numbers([shifts[row].difference for row in rows])
            axes.hlines(rows, low, high, color=tint, linewidth=0.8)
            fill = tint if is_evident else "none"
            legend.append((name, axes.plot(value, rows, "o", color=tint, mfc=fill)[0]))
    axes.set_yticks(range(len(names)), names)
    axes.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    axes.set_ylim(len(shifts) - 0.4, -0.6)
    axes.set_xlabel("Difference between the centres\n(relative depth)")
    canvas.legend(legend)


def _models(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Each with its rows and its pen."""
    models = table[table["control"] == Role.MODEL].groupby("model", sort=False)
    for (model, rows), pen in zip(models, pens(len(models)), strict=True):
        yield str(model), rows, pen


def _numbers(estimates: Sequence[Estimate]) -> Any:
    """Values, lower ends and upper ends."""
    return np.array([(it.value, it.low, it.high) for it in estimates], float).T


def _rho_label(words: Wording, inches: float = 2) -> str:
    agreement = label(f"Agreement with {words.people}{words.beyond}", inches)
    return f"{agreement}\n(Spearman's {words.rho})"


def _label_depth_axes(axes: Axes, column: str, words: Wording) -> None:
    axes.set(xlim=(-0.04, 1.04), xlabel="Relative depth")
    axes.set_ylabel("Accuracy (fraction correct)" if column == "accuracy" else _rho_label(words))


def _layer_panels(
    rows: pd.DataFrame, canvas: Canvas, count: int = 1, is_wide: bool = False
) -> tuple[list[Axes], Any]:
    """With the layers along the bottom, and where they lie."""
    width = TWO_COLUMNS if is_wide or len(rows) > 20 else ONE_COLUMN
    x, step = np.arange(len(rows)), 1 + len(rows) // 55
    # Where there is room between the layers, a long name takes several lines.
    names = [label(name, 1) for name in rows["layer"]]
    if height_of(names) * len(rows) > width - 1:
        names = [label(name) for name in rows["layer"]]
    longest = max(width_of(line) for name in names for line in name.split("\n"))
    panels = canvas.open_panels(width, 1.4 + 0.9 * count + longest, count)
    panels[-1].set_xticks(x[::step], names[::step], rotation=90)
    panels[-1].set_xlim(-0.6, len(rows) - 0.4)
    return panels, x


def _band(axes: Axes, x: Any, rows: pd.DataFrame, tint: Any, opacity: float) -> None:
    """The intervals of rho."""
    ends = rows["rho_low"], rows["rho_high"]
    if len(x) == 1:
        axes.vlines(x, *ends, color=tint, alpha=2 * opacity, linewidth=6)
    else:
        axes.fill_between(x, *ends, color=tint, alpha=opacity, linewidth=0)


def _level(axes: Axes, estimate: Estimate, name: str) -> Legend:
    if estimate.value is None:
        return []
    line = axes.axhline(estimate.value, color=GREY, linewidth=0.7, zorder=1)
    if estimate.low is None or estimate.high is None:
        return [(name, line)]
    shade: dict[str, Any] = {"color": GREY, "alpha": 0.15, "linewidth": 0}
    axes.axhspan(estimate.low, estimate.high, zorder=0, **shade)
    return [(name, (Patch(**shade), line))]
