"""One of the report's figures at a time, for a script or a notebook."""

import io
from collections.abc import Callable

from matplotlib.axes import Axes

from howdeep_analysis.figures.plans import plan_figures
from howdeep_analysis.figures.style import Canvas, house_style
from howdeep_analysis.report.page import results_of
from howdeep_analysis.results import point_table
from howdeep_proto.analysis_folder import Analysis, figure_name
from howdeep_proto.errors import InputError, listing, suggestion


def plot(analysis: Analysis, name: str, axes: Axes | None) -> Axes:
    """In the caller's style. A new figure is pyplot's, so that `show` and notebooks find it."""
    if not isinstance(axes, Axes | None):
        raise InputError(f"`ax` must be one matplotlib Axes, not {type(axes).__name__}.")
    from matplotlib import pyplot

    plan, canvas = _plan(analysis, name), Canvas(axes, pyplot.figure)
    plan(canvas)
    return canvas.axes


def as_svg(analysis: Analysis, name: str) -> bytes:
    """In the report's style."""
    file, canvas = io.BytesIO(), Canvas()
    with house_style():
        _plan(analysis, name)(canvas)
        canvas.figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()


def _plan(analysis: Analysis, name: str) -> Callable[[Canvas], None]:
    """`name` is that of the figure's file. With one model, the model may be left out."""
    results = results_of(analysis)
    plans = plan_figures(results, point_table(results.points, results.agreement), analysis)
    is_one_model = len(results.agreement.verdicts) == 1
    offered = []
    for (kind, model), plan in plans.items():
        offered.append(f"{kind}-{model}" if model and not is_one_model else kind)
        if name in (offered[-1], f"{kind}-{model}", figure_name(kind, model)):
            return plan
    raise InputError(
        f"There is no figure {name!r}.{suggestion(str(name), offered)} This analysis has "
        f"{listing(offered, 40)}."
    )
