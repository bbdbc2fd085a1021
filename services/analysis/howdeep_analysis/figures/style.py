"""How every figure looks, and how it is saved."""

import gc
import math
import re
import threading
import warnings
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.rcsetup
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.gridspec import GridSpec, GridSpecBase, SubplotSpec
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

_MM = 1 / 25.4
ONE_COLUMN, TWO_COLUMNS = 89 * _MM, 183 * _MM

# Okabe and Ito's colours, then five more. Markers differ too, so no figure depends on colour.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#882255", "#999933", "#6a3dd0", "#7f4f24", "#ee3377"),
)
_MARKERS = "osD^vPX<>p*h"
GREY, FAINT = "#767676", "#d0d0d0"

_STYLE: dict[Any, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.prop_cycle": matplotlib.rcsetup.cycler(color=_COLOURS),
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
    "axes.unicode_minus": False,  # As in the text. A second subset of the font takes long to embed.
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "text.parse_math": False,  # A `$` in a user's label is a dollar sign.
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "svg.fonttype": "none",  # Text stays editable.
    "svg.hashsalt": "howdeep",  # The same result gives the same bytes.
    "savefig.dpi": 300,
}
_FORMATS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}, "dpi": 200},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"pil_kwargs": {"compress_type": zlib.Z_RLE}},
}
"""With no date, the same result gives the same file."""
_DRAWING = threading.Lock()
_WORD = re.compile(r".{1,16}?(?:[ _/]|\b-|\.(?!\d)|$)|.{16}")
"""What stays on one line: up to a separator that is not part of a number."""
_LEGEND_KEY = 0.45
"""The inches that an entry takes besides its text."""
_LINE_HEIGHT = 0.12
"""In inches."""


@contextmanager
def house_style() -> Iterator[None]:
    """Matplotlib keeps these settings per process, so jobs take turns and then put them back."""
    # The SVG and the report show such a character in the reader's own fonts.
    warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from font", UserWarning)
    with _DRAWING, matplotlib.style.context(_STYLE, after_reset=True):
        # Drawing makes so much garbage that the collector would search the whole heap many times.
        gc.freeze()
        try:
            yield
        finally:
            gc.unfreeze()


class Canvas:
    """Where one figure is drawn: in the axes given, or else in a new figure of the right size."""

    axes: Axes

    def __init__(self, axes: Axes | None = None, new: Callable[..., Figure] = Figure) -> None:
        self._given, self._new = axes, new

    @property
    def figure(self) -> Figure:
        assert isinstance(self.axes.figure, Figure), "Only a figure of our own is asked for."
        return self.axes.figure

    def open(self, width: float, height: float) -> Axes:
        """In inches."""
        return self.open_panels(width, height, 1)[0]

    def open_panels(self, width: float, height: float, count: int, columns: int = 1) -> list[Axes]:
        """Row by row, with one horizontal scale. Given axes shrink to become the first."""
        shape = math.ceil(count / columns), columns
        grid: GridSpecBase
        if self._given is None:
            figure = self._new(figsize=(width, height), layout="constrained")
            grid = figure.add_gridspec(*shape)
            self.axes = figure.add_subplot(grid[0])
        else:
            self.axes = self._given
            if count == 1:
                return [self.axes]
            grid = _place_of(self.axes).subgridspec(*shape)
            self.axes.set_subplotspec(grid[0])
        add = self.axes.figure.add_subplot
        panels = [self.axes, *(add(grid[cell], sharex=self.axes) for cell in range(1, count))]
        for panel in panels[:-columns]:
            panel.tick_params(labelbottom=False)
        return panels

    def legend(self, entries: Collection[tuple[str, Any]]) -> None:
        """Names and their artists. A new figure grows to hold them below its axes."""
        if not entries:
            return
        names, artists = zip(*entries, strict=True)
        if self._given:
            self._given.legend(artists, [label(name, ONE_COLUMN) for name in names])
            return
        figure = self.figure
        room = figure.get_figwidth() - 0.1
        columns = max(1, int(room / (max(map(width_of, names)) + _LEGEND_KEY)))
        labels = [label(name, room - _LEGEND_KEY) for name in names]
        legend = figure.legend(artists, labels, loc="outside lower center", ncols=columns)
        needed = legend.get_window_extent().height / figure.dpi
        figure.set_figheight(figure.get_figheight() + needed + 0.1)


def _place_of(axes: Axes) -> SubplotSpec:
    left, bottom, right, top = axes.get_position().extents
    return axes.get_subplotspec() or GridSpec(1, 1, None, left, bottom, right, top)[0]


def save(figure: Figure, folder: Path, name: str) -> None:
    # For a ligature, a PDF embeds its font again, and that is the slowest step of all.
    for text in figure.findobj(Text):
        text.set_fontfeatures(["-liga"])
    # Left to `savefig`, the layout would cost an extra drawing for each format.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    for ending, options in _FORMATS.items():
        figure.savefig(folder / f"{name}.{ending}", **options)


def label(text: str, inches: float = math.inf) -> str:
    """A user's text, whole, in lines of at most this width."""
    lines = [""]
    for word in _WORD.findall(_printable(text)):
        if lines[-1] and inches < math.inf and width_of(lines[-1] + word.rstrip()) > inches:
            lines.append("")
        lines[-1] += word
    text = "\n".join(line.rstrip() for line in lines)
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def width_of(text: str, size: str = "medium") -> float:
    """In inches, on one line."""
    font = FontProperties(size=size)
    return text_to_path.get_text_width_height_descent(_printable(text), font, False)[0] / 72


def height_of(labels: Iterable[str]) -> float:
    """Of the tallest, in inches."""
    return _LINE_HEIGHT * max(text.count("\n") + 1 for text in labels)


def _printable(text: str) -> str:
    """XML forbids control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def ink() -> Any:
    return matplotlib.rcParams["text.color"]


def colours(count: int) -> list[Any]:
    """All different: those of the style in force, which may be the user's, if it has enough."""
    offered = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [ink()])
    if count <= len(offered):
        return list(offered[:count])
    return [matplotlib.colormaps["turbo"]((index + 0.5) / count) for index in range(count)]


def pens(count: int) -> list[dict[str, Any]]:
    pairs = zip(colours(count), cycle(_MARKERS))
    return [{"color": tint, "marker": marker} for tint, marker in pairs]
