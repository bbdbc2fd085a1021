"""How every figure looks, and how it is saved."""

import math
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.rcsetup
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MM = 1 / 25.4
ONE_COLUMN, TWO_COLUMNS = 89 * _MM, 183 * _MM

# Okabe and Ito's colours. Markers differ too, so no figure depends on colour.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "osD^vP"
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

    def open_panels(self, width: float, height: float, count: int) -> list[Axes]:
        """One above the other, with one horizontal scale."""
        if self._given is None:
            figure = self._new(figsize=(width, height), layout="constrained")
            panels = list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])
        elif count == 1:
            panels = [self._given]
        else:
            self._given.set_axis_off()
            boxes = [(0, 1 - (row + 1) / count, 1, 0.75 / count) for row in range(count)]
            panels = [self._given.inset_axes(box) for box in boxes]
            for panel in panels[:-1]:
                panel.sharex(panels[-1])
                panel.tick_params(labelbottom=False)
        self.axes = self._given or panels[0]
        return panels

    def legend(self, entries: Collection[tuple[str, Any]], inside: Any = None) -> None:
        """Labels and their artists. Below a new figure's axes, or at `inside` in those given."""
        if not entries:
            return
        names, artists = zip(*entries, strict=True)
        if self._given:
            self._given.legend(artists, names, loc=inside)
            return
        figure = self.figure
        columns = 2 if figure.get_figwidth() == ONE_COLUMN else 4
        figure.legend(artists, names, loc="outside lower center", ncols=columns)
        figure.set_figheight(figure.get_figheight() + 0.1 + 0.15 * math.ceil(len(names) / columns))


def save(figure: Figure, folder: Path, name: str) -> None:
    for ending, options in _FORMATS.items():
        figure.savefig(folder / f"{name}.{ending}", **options)
        figure.set_layout_engine(None)  # Laying out is half the cost, and once is enough.


def label(text: str, most: int = 26) -> str:
    """A user's text, short enough for a figure and free of characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in text)
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else text


def colour(index: int) -> Any:
    """From the style in force, which may be the user's."""
    colours = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [ink()])
    return colours[index % len(colours)]


def ink() -> Any:
    return matplotlib.rcParams["text.color"]


def pen(index: int) -> dict[str, Any]:
    return {"color": colour(index), "marker": MARKERS[index % len(MARKERS)]}
