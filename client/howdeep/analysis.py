"""A finished analysis in Python: its tables, its figures, and how a notebook shows it."""

import base64
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from howdeep.sources import require_full_install
from howdeep_proto import analysis_folder
from howdeep_proto.errors import MissingDependencyError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = ["model", "layer", "accuracy", "rho", "rho_low", "rho_high", "p_peak", "peak", "tied"]


class Analysis(analysis_folder.Analysis):
    def plot(self, name: str, ax: "Axes | None" = None) -> "Axes":
        """Draws a figure of the report in the matplotlib style in force, and returns its axes.

        `name` is that of its file, such as `agreement` or `layers-vgg16`. Without `ax` it gets a
        new pyplot figure.
        """
        require_full_install()
        from howdeep_analysis.report.plotting import plot

        return plot(self, name, ax)

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{escape(line)}</b></p>" for line in self.verdict.splitlines()]
        lines = [*self.results["context"], *self.notes]
        parts += ["<ul>", *(f"<li>{escape(line)}</li>" for line in lines), "</ul>"]
        with suppress(MissingDependencyError):  # The light client can't draw.
            require_full_install()
            from howdeep_analysis.report.plotting import as_svg

            svg = base64.b64encode(as_svg(self, "agreement")).decode()
            parts.append(f'<img alt="Agreement by depth" src="data:image/svg+xml;base64,{svg}">')
        parts.append(
            self.layers[_SHOWN].to_html(index=False, na_rep="n/a", float_format="{:z.3f}".format)
        )
        parts.append(f"<p>{escape(analysis_folder.KEY_TO_LAYERS)}</p>")
        # Notebooks would read the text between two dollar signs as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def read_analysis(folder: str | Path) -> Analysis:
    """Opens a folder that `howdeep analyze` wrote."""
    return Analysis(**vars(analysis_folder.read_analysis(Path(folder).expanduser())))
