"""Accuracy and agreement against depth. Each function takes rows of `point_table`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike

from howdeep_analysis.agreement.results import ConditionAgreement, DepthShifts, Estimate
from howdeep_analysis.report.figure_style import (
    FAINT,
    GREY,
    ONE_COLUMN,
    TWO_COLUMNS,
    Canvas,
    colour,
    ink,
    label,
    pen,
)
from howdeep_analysis.report.wording import Wording
from howdeep_analysis.results import Role

Legend = dict[str, Any]
"""Label -> the artist, or artists, that stand for it."""

_DEGREES = {"accuracy": 2, "rho": 3}  # As in the paper.
_MOST_TOLD_APART = 12
_MOST_NAMED_SHIFTS = 40
_ACCURACY_LABEL = "Accuracy (fraction correct)"


def by_depth(
    table: pd.DataFrame,
    column: str,
    people: Estimate,
    chance: float,
    words: Wording,
    canvas: Canvas,
) -> None:
    """The paper's Figure 3a (`accuracy`) or 3b (`rho`): all models, the controls and people."""
    axes = canvas.open(ONE_COLUMN, 2.6)
    legend: Legend = {}
    controls: Legend = {}
    models = table["model"][table["control"] == Role.MODEL].unique()
    for index, model in enumerate(models):
        style, own = pen(index), table[table["model"] == model]
        rows = own[own["control"] == Role.MODEL]
        legend[label(model, 22)] = _fitted(axes, rows["depth"], rows[column], column, style)
        # More than two bands would hide the points.
        if column == "rho" and (index == 0 or len(models) == 2):
            _band(axes, rows["depth"], rows["rho_low"], rows["rho_high"], style["color"])
        if (own["control"] == Role.SAMPLE).any():
            samples = own[own["control"].isin([Role.MODEL, Role.SAMPLE])]
            spread = samples.groupby("layer", sort=False)[column]
            axes.vlines(rows["depth"], spread.min(), spread.max(), color=style["color"], lw=0.9)
            tick = Line2D([], [], color=GREY, marker="|", ms=6, ls="")
            controls["range over seeds"] = tick
        untrained = table[
            (table["control"] == Role.UNTRAINED) & (table["model"] == f"untrained:{model}")
        ]
        for name, control, dashes in (
            ("untrained", untrained, "--"),
            ("shuffled labels", own[own["control"] == Role.SHUFFLED], ":"),
        ):
            if len(control):
                thin: dict[str, Any] = {"ls": dashes, "lw": 0.8, "marker": ".", "ms": 2}
                faded = {"color": style["color"], "alpha": 1 if len(models) == 1 else 0.45}
                axes.plot(control["depth"], control[column], **faded, **thin)
                controls[name] = Line2D([], [], color=GREY, **thin)
    for value in table[column][table["control"] == Role.PIXELS].dropna():
        (controls["pixels"],) = axes.plot(0, value, "x", color=ink())
    legend |= _level(axes, people, "people" if column == "accuracy" else "noise ceiling")
    axes.axhline(chance, color=FAINT, linewidth=0.6, zorder=0)
    axes.set(xlim=(-0.04, 1.04), xlabel="Relative depth")
    axes.set_ylabel(_ACCURACY_LABEL if column == "accuracy" else _rho_label(words))
    canvas.legend((legend | controls).items())


def by_layer(rows: pd.DataFrame, people: Estimate, words: Wording, canvas: Canvas) -> None:
    """The paper's Figure 3c: one model's accuracy and agreement, layer by layer."""
    axes, x = _layer_axes(rows, canvas)
    blue, red = colour(0), colour(1)
    _band(axes, x, rows["rho_low"], rows["rho_high"], blue)
    legend = {"agreement": _fitted(axes, x, rows["rho"], "rho", pen(0))}
    axes.set_ylabel(_rho_label(words), color=blue)
    if rows["tied"].any():
        ring: dict[str, Any] = {
            "ms": 2.2 * rcParams["lines.markersize"],
            "mfc": "none",
            "color": blue,
        }
        tied = rows["tied"].to_numpy()
        (legend["may be the peak"],) = axes.plot(x[tied], rows["rho"][tied], "o", **ring)
    right = axes.twinx()
    assert isinstance(right, Axes)
    right.spines["right"].set_visible(True)
    right.set_ylabel(_ACCURACY_LABEL, color=red)
    legend["accuracy"] = _fitted(right, x, rows["accuracy"], "accuracy", pen(1))
    legend |= _level(right, people, "people's accuracy", red)
    _confine(axes, 0, 0.62)
    _confine(right, 0.45, 1)
    canvas.legend(legend.items(), inside="lower right")


def _confine(axes: Axes, bottom: float, top: float) -> None:
    """Gives the data only this part of the height, so that two curves do not hide each other."""
    low, high = axes.get_ylim()
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
    axes.set_yticks([tick for tick in ticks if low <= tick <= high])
    span = (high - low) / (top - bottom)
    axes.set_ylim(low - bottom * span, high + (1 - top) * span)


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
    axes, x = _layer_axes(rows, canvas)
    legend: Legend = {}
    for index, (column, name) in enumerate(names.items()):
        if rows[column].notna().any():
            (legend[name],) = axes.plot(x, rows[column], lw=0.8, **pen(index))
    axes.axhline(0, color=FAINT, linewidth=0.6, zorder=0)
    axes.set_ylabel("Spearman's rho" if is_plain else _rho_label(words))
    canvas.legend(legend.items())


def by_condition(
    rows: pd.DataFrame, conditions: Sequence[ConditionAgreement], words: Wording, canvas: Canvas
) -> None:
    axes, x = _layer_axes(rows, canvas)
    axes.set_ylabel(_rho_label(words))
    if len(conditions) > _MOST_TOLD_APART:
        values = np.array([[it.rho[row].value for it in conditions] for row in rows.index], float)
        each, *_ = axes.plot(x, values, color=GREY, alpha=0.4, lw=0.5, marker=".", ms=1)
        (mean,) = axes.plot(x, pd.DataFrame(values).mean(axis=1), **pen(0))
        canvas.legend([(f"each of {len(conditions):,}", each), ("their mean", mean)])
        return
    artists: list[Artist] = []
    for index, condition in enumerate(conditions):
        estimates = [condition.rho[row] for row in rows.index]
        value, low, high = np.array([(e.value, e.low, e.high) for e in estimates], float).T
        _band(axes, x, low, high, pen(index)["color"], 0.3 / len(conditions))
        artists += axes.plot(x, value, lw=0.8, **pen(index))
    names = [label(condition.condition, 22) or "(none)" for condition in conditions]
    canvas.legend(list(zip(names, artists, strict=True)))


def depth_shifts(found: DepthShifts, canvas: Canvas) -> None:
    """A row for each comparison. Those with the mean of all groups are in order of size."""
    shifts = list(found.shifts)
    if shifts[0].against is None:
        shifts.sort(key=lambda shift: shift.difference.value or 0)
    axes = canvas.open(ONE_COLUMN, 0.85 + 0.13 * min(len(shifts), _MOST_NAMED_SHIFTS))
    legend: Legend = {}
    for name, is_evident, tint in (("evident", True, colour(0)), ("not evident", False, GREY)):
        if rows := [row for row, shift in enumerate(shifts) if shift.is_evident == is_evident]:
            estimates = [shifts[row].difference for row in rows]
            value, low, high = np.array([(e.value, e.low, e.high) for e in estimates], float).T
            axes.hlines(rows, low, high, color=tint, linewidth=0.8)
            fill = tint if is_evident else "none"
            (legend[name],) = axes.plot(value, rows, "o", color=tint, mfc=fill)
    names = [
        f"{label(it.group, 14)} \N{MINUS SIGN} {label(it.against or 'mean', 14)}"
        for it in (shifts if len(shifts) <= _MOST_NAMED_SHIFTS else [])
    ]
    axes.set_yticks(range(len(names)), names)
    axes.axvline(0, color=FAINT, linewidth=0.6, zorder=0)
    axes.set(
        ylim=(len(shifts) - 0.4, -0.6), xlabel="Shift of the centre of agreement\n(relative depth)"
    )
    canvas.legend(legend.items())


def _rho_label(words: Wording) -> str:
    if words.question.is_plain:
        return "Agreement with people (Spearman's rho)"
    lines = [f"Agreement with {label(words.people, 28)}", label(words.beyond.strip(), 40)]
    return "\n".join(filter(None, [*lines, f"(Spearman's {words.rho})"]))


def _layer_axes(rows: pd.DataFrame, canvas: Canvas) -> tuple[Axes, Any]:
    names = [label(name) for name in rows["layer"]]
    width = ONE_COLUMN if len(names) <= 20 else TWO_COLUMNS
    axes = canvas.open(width, 2.3 + 0.055 * max(map(len, names)))
    x = np.arange(len(names))
    step = 1 + len(names) // 55
    axes.set_xticks(x[::step], names[::step], rotation=90)
    axes.set_xlim(-0.6, len(names) - 0.4)
    return axes, x


def _fitted(axes: Axes, x: ArrayLike, y: ArrayLike, column: str, style: dict[str, Any]) -> Any:
    """The points, and a polynomial if there are too many of them for it to pass through all."""
    known = ~np.isnan(np.asarray(y, float))
    x, y = np.asarray(x, float)[known], np.asarray(y, float)[known]
    if len(set(x)) <= _DEGREES[column] + 1:
        return axes.plot(x, y, zorder=3, **style)[0]
    line_x, line_y = Polynomial.fit(x, y, _DEGREES[column]).linspace(60)
    (line,) = axes.plot(line_x, line_y.clip(-1, 1), color=style["color"])
    return line, axes.plot(x, y, linestyle="", zorder=3, **style)[0]


def _band(axes: Axes, x: Any, low: Any, high: Any, tint: str, opacity: float = 0.14) -> None:
    if len(x) == 1:
        axes.vlines(x, low, high, color=tint, alpha=2 * opacity, linewidth=6)
    else:
        axes.fill_between(x, low, high, color=tint, alpha=opacity, linewidth=0)


def _level(axes: Axes, estimate: Estimate, name: str, tint: str = GREY) -> Legend:
    if estimate.value is None:
        return {}
    line = axes.axhline(estimate.value, color=tint, linewidth=0.7, zorder=1)
    if estimate.low is None or estimate.high is None:
        return {name: line}
    shade: dict[str, Any] = {"color": tint, "alpha": 0.15, "linewidth": 0}
    axes.axhspan(estimate.low, estimate.high, zorder=0, **shade)
    return {name: (Patch(**shade), line)}
