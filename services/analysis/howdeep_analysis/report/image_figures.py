"""Figures of single images and trials."""

import base64
import io
import math

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator
from PIL import Image

from howdeep_analysis.behavior.results import RtHistogram
from howdeep_analysis.report.figure_style import (
    FAINT,
    ONE_COLUMN,
    TWO_COLUMNS,
    Canvas,
    colour,
    ink,
    label,
)
from howdeep_analysis.report.wording import Wording
from howdeep_analysis.results import Gallery

_SCATTER_COLUMNS = 5


def human_against_model(
    rows: pd.DataFrame, scores: pd.DataFrame, images: pd.DataFrame, words: Wording, canvas: Canvas
) -> None:
    """A cell per layer. They share one set of axes, which draws many times faster than one each."""
    columns = min(_SCATTER_COLUMNS, len(rows))
    lines = math.ceil(len(rows) / columns)
    axes = canvas.open(ONE_COLUMN if columns <= 2 else TWO_COLUMNS, 0.25 + 1.35 * lines)
    measured = images[words.question.column].notna().to_numpy()
    images, scores = images[measured], scores[measured]
    human = images[words.question.column].to_numpy()
    lowest, highest = min(human.min(), 0), max(human.max(), 1)
    if words.question.measure != "accuracy":
        ticks = MaxNLocator(4).tick_values(human.min(), human.max())
        lowest, highest = ticks[0], ticks[-1]
    heights = 0.7 * (human - lowest) / (highest - lowest)
    points, is_partial = [], bool(words.question.controls)
    for cell, (layer, rho) in enumerate(zip(rows["layer"], rows["rho"], strict=True)):
        line, column = divmod(cell, columns)
        model = scores[layer].to_numpy()
        low, high = min(model.min(), 0), max(model.max(), 0)
        scale = 0.86 / (high - low or 1)
        x, y = column + scale * (model - low), heights - line
        points.append((x, y))
        zero = column - scale * low
        axes.plot([zero, zero], [-line - 0.03, 0.73 - line], color=FAINT, lw=0.7, zorder=0)
        axes.plot([column, column + 0.86], [-line - 0.03] * 2, color=ink(), lw=0.6)
        bins = np.array_split(np.argsort(x, kind="stable"), int(np.clip(len(x) // 10, 1, 8)))
        axes.plot([x[i].mean() for i in bins], [y[i].mean() for i in bins], color=ink(), zorder=3)
        agreement = "" if np.isnan(rho) else f" ({'partial ' * is_partial}{rho:.2f})"
        axes.text(column, 0.77 - line, label(layer, 16) + agreement)
    x, y = np.stack(points, axis=2)
    is_target = images["target"].to_numpy()
    opacity = float(np.clip(12 / np.sqrt(len(images)), 0.15, 0.8))
    sides = [(is_target, "targets", colour(0)), (~is_target, "distractors", colour(4))]
    for members, name, tint in sides if is_target.any() else [(~is_target, "images", colour(0))]:
        dots = x[members].ravel(), y[members].ravel()
        axes.plot(*dots, "o", ms=1.8, mew=0, color=tint, alpha=opacity, rasterized=True)
        if members.any():
            axes.plot([], [], "o", color=tint, label=name)
    axes.plot([], [], color=ink(), label="binned mean")
    axes.set_yticks(
        [0.7 * part - line for line in range(lines) for part in (0, 0.5, 1)],
        [f"{lowest + part * (highest - lowest):g}" for part in (0, 0.5, 1)] * lines,
    )
    axes.spines[:].set_visible(False)
    axes.set(xticks=[], xlim=(-0.04, columns - 0.08), ylim=(0.92 - lines, 0.9))
    axes.set_xlabel("Model score (grey line: the boundary)")
    axes.set_ylabel(label(words.value[0].upper() + words.value[1:]))
    artists, names = axes.get_legend_handles_labels()
    canvas.legend(list(zip(names, artists, strict=True)))


def reaction_times(histograms: dict[str, RtHistogram], canvas: Canvas) -> None:
    """A panel per condition."""
    panels = canvas.open_panels(ONE_COLUMN, 0.95 + 0.9 * len(histograms), len(histograms))
    for axes, (condition, rt) in zip(panels, histograms.items(), strict=True):
        correct = axes.stairs(rt.correct, rt.edges_ms, color=colour(0), fill=True, alpha=0.55)
        wrong = axes.stairs(rt.wrong, rt.edges_ms, color=colour(1), linewidth=1.1)
        axes.set_ylabel("Responses")
        axes.set_title(label(condition, 40), loc="left")
    panels[-1].set_xlabel("Reaction time (ms)")
    canvas.legend([("correct", correct), ("wrong", wrong)])


def disagreements(gallery: Gallery, canvas: Canvas) -> None:
    """The paper's Figure 4."""
    axes = canvas.open(TWO_COLUMNS, TWO_COLUMNS * 2.9 / 6)
    titles = {
        "people": "Easier for people",
        "model": f"Easier for {label(gallery.model)} {label(gallery.layer)}",
    }
    for line, (side, title) in enumerate(titles.items()):
        top = 0.22 + 1.45 * line
        axes.text(0.03, top - 0.06, title, fontsize="large")
        for column, item in enumerate(item for item in gallery.images if item.easier_for == side):
            pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(item.jpeg))))
            extent = (column + 0.03, column + 0.97, top + 0.94, top)
            axes.imshow(pixels, extent=extent, interpolation="none")
            text = f"H {item.human_score:.2f}   M {item.model_score:+.2f}"
            axes.text(column + 0.5, top + 1, text, ha="center", va="top")
    axes.set(xlim=(0, 6), ylim=(2.9, 0))
    axes.set_axis_off()
