"""Figures of single images and trials."""

import base64
import io
import math

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from PIL import Image

from howdeep_analysis.behavior.results import RtHistogram
from howdeep_analysis.figures.style import (
    FAINT,
    ONE_COLUMN,
    TWO_COLUMNS,
    Canvas,
    colours,
    height_of,
    ink,
    label,
)
from howdeep_analysis.results import Gallery
from howdeep_analysis.wording import Wording

_SCATTER_COLUMNS = 5
_SCATTER_UNIT = 1.25
"""Inches in a unit of the vertical axis, of which a cell's dots take 0.7."""


def human_against_model(
    rows: pd.DataFrame, scores: pd.DataFrame, images: pd.DataFrame, words: Wording, canvas: Canvas
) -> None:
    """A cell per layer. They share one set of axes, which draws many times faster than one each."""
    columns = min(_SCATTER_COLUMNS, len(rows))
    lines = math.ceil(len(rows) / columns)
    width = ONE_COLUMN if columns <= 2 else TWO_COLUMNS
    titles = [
        label(layer, 0.9 * (width - 0.7) / columns)
        + ("" if np.isnan(rho) else f"\n{words.rho} {rho:z.2f}")
        for layer, rho in zip(rows["layer"], rows["rho"], strict=True)
    ]
    pitch = 0.9 + height_of(titles) / _SCATTER_UNIT
    axes = canvas.open(width, 0.25 + _SCATTER_UNIT * pitch * lines)
    measured = images[words.question.column].notna().to_numpy()
    images, scores = images[measured], scores[measured]
    human = images[words.question.column].to_numpy()
    lowest, highest = min(human.min(), 0), max(human.max(), 1)
    if words.question.measure != "accuracy":
        ticks = MaxNLocator(4).tick_values(human.min(), human.max())
        lowest, highest = ticks[0], ticks[-1]
    heights = 0.7 * (human - lowest) / (highest - lowest)
    lefts, floors = np.arange(len(rows)) % columns, -pitch * (np.arange(len(rows)) // columns)
    points, zeros, means = [], [], []
    for layer, title, left, floor in zip(rows["layer"], titles, lefts, floors, strict=True):
        model = scores[layer].to_numpy()
        low, high = min(model.min(), 0), max(model.max(), 0)
        scale = 0.86 / (high - low or 1)
        x, y = left + scale * (model - low), floor + heights
        bins = np.array_split(np.argsort(x, kind="stable"), int(np.clip(len(x) // 10, 1, 8)))
        points.append((x, y))
        zeros.append(left - scale * low)
        means.append([(x[members].mean(), y[members].mean()) for members in bins])
        axes.text(float(left), floor + 0.75, title, va="bottom")
    axes.vlines(zeros, floors - 0.03, floors + 0.73, color=FAINT, lw=0.7, zorder=0)
    axes.hlines(floors - 0.03, lefts, lefts + 0.86, color=ink(), lw=0.6)
    axes.add_collection(LineCollection(means, color=ink(), zorder=3))
    x, y = np.stack(points, axis=2)
    is_target = images["target"].to_numpy()
    opacity = float(np.clip(12 / np.sqrt(len(images)), 0.15, 0.8))
    first, second = colours(2)
    sides = [(is_target, "targets", first), (~is_target, "distractors", second)]
    for members, name, tint in sides if is_target.any() else [(~is_target, "images", first)]:
        dots = x[members].ravel(), y[members].ravel()
        axes.plot(*dots, "o", ms=1.8, mew=0, color=tint, alpha=opacity, rasterized=True)
        if members.any():
            axes.plot([], [], "o", color=tint, label=name)
    axes.plot([], [], color=ink(), label="binned mean")
    axes.set_yticks(
        [0.7 * part - pitch * line for line in range(lines) for part in (0, 0.5, 1)],
        [f"{lowest + part * (highest - lowest):zg}" for part in (0, 0.5, 1)] * lines,
    )
    axes.spines[:].set_visible(False)
    axes.set(
        xticks=[], xlim=(-0.04, columns - 0.08), ylim=(pitch * (1 - lines) - 0.08, pitch - 0.12)
    )
    axes.set_xlabel("Model score (wrong left of the grey line)")
    axes.set_ylabel(label(words.value[0].upper() + words.value[1:], 1.2 * lines))
    artists, names = axes.get_legend_handles_labels()
    canvas.legend(list(zip(names, artists, strict=True)))


def reaction_times(histograms: dict[str, RtHistogram], canvas: Canvas) -> None:
    """A panel per condition."""
    count = len(histograms)
    width, columns = (ONE_COLUMN, 1) if count <= 3 else (TWO_COLUMNS, 4)
    titles = [label(condition, width / columns - 0.6) for condition in histograms]
    height = 0.95 + (0.8 + height_of(titles)) * math.ceil(count / columns)
    panels, (right, wrong) = canvas.open_panels(width, height, count, columns), colours(2)
    for axes, title, rt in zip(panels, titles, histograms.values(), strict=True):
        filled = axes.stairs(rt.correct, rt.edges_ms, color=right, fill=True, alpha=0.55)
        outline = axes.stairs(rt.wrong, rt.edges_ms, color=wrong, linewidth=1.1)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.set_title(title, loc="left", y=1)
    for axes in panels[::columns]:
        axes.set_ylabel("Responses")
    for axes in panels[-columns:]:
        axes.set_xlabel("Reaction time (ms)")
    canvas.legend([("correct", filled), ("wrong", outline)])


def disagreements(gallery: Gallery, canvas: Canvas) -> None:
    """The paper's Figure 4."""
    sides = {"people": "people", "model": f"{gallery.layer} of {gallery.model}"}
    titles = {side: label(f"Easier for {who}", TWO_COLUMNS - 0.3) for side, who in sides.items()}
    unit = TWO_COLUMNS / 6
    heading = height_of(titles.values()) / unit + 0.1
    pitch = heading + 1.25
    axes = canvas.open(TWO_COLUMNS, 2 * pitch * unit)
    for line, (side, title) in enumerate(titles.items()):
        top = heading + pitch * line
        items = [item for item in gallery.images if item.easier_for == side]
        axes.text(0.03, top - 0.05, title if items else f"{title}: none", va="bottom")
        for column, item in enumerate(items):
            pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(item.jpeg))))
            extent = (column + 0.03, column + 0.97, top + 0.94, top)
            axes.imshow(pixels, extent=extent, interpolation="none")
            text = f"people {item.human_score:z.2f}\nmodel {item.model_score:z.2f}"
            axes.text(column + 0.5, top + 0.98, text, ha="center", va="top")
    axes.set(xlim=(0, 6), ylim=(2 * pitch, 0))
    axes.set_axis_off()
