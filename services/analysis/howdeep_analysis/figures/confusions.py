"""The confusion matrices of people and of each layer."""

import math

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle

from howdeep_analysis.confusions.results import Confusions, Matrix
from howdeep_analysis.figures.style import (
    FAINT,
    ONE_COLUMN,
    TWO_COLUMNS,
    Canvas,
    height_of,
    label,
    width_of,
)

_MOST_NAMED_CLASSES = 20
_SIDE = 1.05
"""Of a matrix, in inches, at least."""
_ACROSS = 1.08
"""From one matrix to the next, in their own widths."""


def matrices(confusions: Confusions, model: str, canvas: Canvas) -> None:
    """People's, then each layer's with its correlation, all in one set of axes."""
    names = confusions.classes if len(confusions.classes) <= _MOST_NAMED_CLASSES else ()
    margin = 0.3 + max((width_of(name, "x-small") for name in names), default=0)
    cells = [("People", confusions.people)]
    for it in confusions.layers:
        if it.model == model:
            r = it.estimates["confusion_r"].value
            title = label(it.layer, _SIDE) + ("" if r is None else f"\nr = {r:z.2f}")
            cells.append((title, it.matrix))
    besides = margin + 0.65  # With the colour bar.
    is_narrow = len(cells) * _ACROSS * _SIDE + besides <= ONE_COLUMN
    width = ONE_COLUMN if is_narrow else TWO_COLUMNS
    lines = math.ceil(len(cells) / max(1, (width - besides) // (_ACROSS * _SIDE)))
    columns = math.ceil(len(cells) / lines)
    side = float(np.clip((width - besides) / (_ACROSS * columns), _SIDE, 1.5))
    heading = (height_of(title for title, _ in cells) + 0.1) / side
    pitch = 1 + heading
    axes = canvas.open(width, margin + side * pitch * lines)
    # On a linear scale the diagonal would leave the errors too faint to see.
    shades = PowerNorm(0.5, 0, 1)
    for cell, (title, matrix) in enumerate(cells):
        top, left = pitch * (cell // columns), _ACROSS * (cell % columns)
        shares, extent = _shares(matrix, confusions.classes), (left, left + 1, top + 1, top)
        image = axes.imshow(shares, "Blues", shades, extent=extent, interpolation="none")
        axes.add_patch(Rectangle((left, top), 1, 1, fill=False, color=FAINT, linewidth=0.6))
        axes.text(left, top - 0.03, title, va="bottom")

    labels = [label(name) for name in names]
    centres = (np.arange(len(names)) + 0.5) / len(confusions.classes)
    across = np.add.outer(_ACROSS * np.arange(columns), centres).ravel()
    axes.set_xticks(across, labels * columns, fontsize="x-small", rotation=90)
    down = np.add.outer(pitch * np.arange(lines), centres).ravel()
    axes.set_yticks(down, labels * lines, fontsize="x-small")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set(
        xlim=(-0.01, _ACROSS * (columns - 1) + 1.01), ylim=(pitch * (lines - 1) + 1.01, -heading)
    )
    axes.set(xlabel="Answered", ylabel="Shown")
    bar = axes.inset_axes((_ACROSS * columns, 0, 0.06, 1), transform=axes.transData)
    axes.figure.colorbar(image, bar, label="Share of answers", ticks=[0, 0.1, 0.5, 1])


def _shares(matrix: Matrix, classes: tuple[str, ...]) -> pd.DataFrame:
    counts = pd.DataFrame(matrix, index=classes, columns=classes, dtype=float).T.fillna(0)
    return counts.div(counts.sum(axis=1).replace(0, np.nan), axis=0)
