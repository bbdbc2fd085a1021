"""The confusion matrices of people and of each layer."""

import math

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle

from howdeep_analysis.confusions.results import Confusions, Matrix
from howdeep_analysis.report.figure_style import FAINT, TWO_COLUMNS, Canvas, label

_COLUMNS = 5
_MOST_NAMED_CLASSES = 20
_ACROSS, _DOWN = 1.08, 1.22
"""From one matrix to the next, in their own widths."""


def matrices(confusions: Confusions, model: str, canvas: Canvas) -> None:
    """People's, then each layer's with its correlation, all in one set of axes."""
    cells = [("People", confusions.people)]
    for it in confusions.layers:
        if it.model == model:
            r = it.estimates["confusion_r"].value
            cells.append((label(it.layer, 16) + ("" if r is None else f" ({r:z.2f})"), it.matrix))
    lines = math.ceil(len(cells) / _COLUMNS)
    columns = math.ceil(len(cells) / lines)
    axes = canvas.open(TWO_COLUMNS * (columns + 1) / (_COLUMNS + 1), 0.6 + 1.35 * lines)
    # On a linear scale the diagonal would leave the errors too faint to see.
    shades = PowerNorm(0.5, 0, 1)
    for cell, (title, matrix) in enumerate(cells):
        top, left = _DOWN * (cell // columns), _ACROSS * (cell % columns)
        shares, extent = _shares(matrix, confusions.classes), (left, left + 1, top + 1, top)
        image = axes.imshow(shares, "Blues", shades, extent=extent, interpolation="none")
        axes.add_patch(Rectangle((left, top), 1, 1, fill=False, color=FAINT, linewidth=0.6))
        axes.text(left, top - 0.04, title)

    names = [label(name, 14) for name in confusions.classes]
    names = names if len(names) <= _MOST_NAMED_CLASSES else []
    centres = (np.arange(len(names)) + 0.5) / len(confusions.classes)
    across = np.add.outer(_ACROSS * np.arange(columns), centres).ravel()
    axes.set_xticks(across, names * columns, fontsize="x-small", rotation=90)
    down = np.add.outer(_DOWN * np.arange(lines), centres).ravel()
    axes.set_yticks(down, names * lines, fontsize="x-small")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set(xlim=(-0.01, _ACROSS * (columns - 1) + 1.01), ylim=(_DOWN * (lines - 1) + 1.01, -0.15))
    axes.set(xlabel="Answered", ylabel="Shown")
    bar = axes.inset_axes((_ACROSS * columns, 0, 0.06, 1), transform=axes.transData)
    axes.figure.colorbar(image, bar, label="Share of answers", ticks=[0, 0.1, 0.5, 1])


def _shares(matrix: Matrix, classes: tuple[str, ...]) -> pd.DataFrame:
    counts = pd.DataFrame(matrix, index=classes, columns=classes, dtype=float).T.fillna(0)
    return counts.div(counts.sum(axis=1).replace(0, np.nan), axis=0)
