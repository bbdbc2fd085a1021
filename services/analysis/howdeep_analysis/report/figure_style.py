"""How every figure looks, and how it is saved."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

_MM = 1 / 25.4
ONE_COLUMN, TWO_COLUMNS = 89 * _MM, 183 * _MM

# Okabe and Ito's colours. Markers differ too, so no figure depends on colour.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vP"
INK, GREY, FAINT = "#222222", "#767676", "#d0d0d0"

_STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "lines.markeredgewidth": 0.8,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "text.parse_math": False,  # A `$` in a user's label is a dollar sign.
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "svg.fonttype": "none",  # Text stays editable.
    "svg.hashsalt": "howdeep",  # The same result gives the same bytes.
    "savefig.dpi": 300,
}
_FORMATS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_level": 2}},
}
"""With no date, the same result gives the same file."""
_DRAWING = threading.Lock()


@contextmanager
def house_style() -> Iterator[None]:
    """Matplotlib keeps these settings per process, so jobs take turns and then put them back."""
    # The SVG and the report show such a character in the reader's own fonts.
    warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from font", UserWarning)
    with _DRAWING, matplotlib.style.context(_STYLE, after_reset=True):
        yield


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def save(figure: Figure, folder: Path, name: str) -> None:
    for ending, options in _FORMATS.items():
        figure.savefig(folder / f"{name}.{ending}", **options)
        figure.set_layout_engine(None)  # Laying out is half the cost, and once is enough.


def label(text: str, most: int = 26) -> str:
    """A user's text, short enough for a figure and free of characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def pen(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
