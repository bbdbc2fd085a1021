"""What the figures show, read back from their artists."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import FillBetweenPolyCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

from howdeep_analysis.agreement.results import Estimate, Question
from howdeep_analysis.behavior.conditions import natural_order
from howdeep_analysis.figures import curves
from howdeep_analysis.figures.plans import plan_figures
from howdeep_analysis.figures.style import Canvas, house_style, label, pens
from howdeep_analysis.report.page import results_of
from howdeep_analysis.results import point_table
from howdeep_analysis.wording import Wording
from tests.analysis.report.crowded import CLASSES, CONDITIONS, LAYERS, MODELS

FIRST = MODELS[0]


@pytest.fixture(scope="module")
def drawn(crowded):
    """By kind: the shared figures, and those of the first model."""
    results, figures = results_of(crowded), {}
    plans = plan_figures(results, point_table(results.points, results.agreement), crowded)
    with house_style():
        for (kind, model), plan in plans.items():
            if model in ("", FIRST):
                plan(canvas := Canvas())
                canvas.figure.draw_without_rendering()
                figures[kind] = canvas.figure
    return figures


def column(analysis, name, model=FIRST):
    return analysis.layers[name][analysis.layers["model"] == model].to_numpy()


def test_rho_and_accuracy_never_share_a_panel(drawn, crowded):
    upper, lower = drawn["layers"].axes
    assert upper.get_position().y0 > lower.get_position().y1
    assert upper.lines[0].get_ydata() == pytest.approx(column(crowded, "rho"))
    assert lower.lines[0].get_ydata() == pytest.approx(column(crowded, "accuracy"))


def test_lines_join_the_points_and_only_the_papers_figure_has_a_fit(drawn, crowded):
    for kind in ("accuracy", "agreement", "layers"):
        lines = [line for axes in drawn[kind].axes for line in axes.lines]
        assert lines[0].get_linestyle() == "-"
        assert max(len(line.get_xdata()) for line in lines) == len(LAYERS[0])
    for axes, name, degree in zip(
        drawn["polynomials"].axes, ("accuracy", "rho"), (2, 3), strict=True
    ):
        x, y = axes.lines[1].get_data()
        fit = np.polyfit(column(crowded, "depth"), column(crowded, name), degree)
        assert y == pytest.approx(np.polyval(fit, x))


def test_every_model_has_its_band(drawn, crowded):
    bands = drawn["agreement"].findobj(FillBetweenPolyCollection)
    for band, model in zip(bands, MODELS, strict=True):
        ends = [*column(crowded, "rho_low", model), *column(crowded, "rho_high", model)]
        assert np.unique(band.get_paths()[0].vertices[:, 1]) == pytest.approx(sorted(ends))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("accuracy", MODELS),
        ("agreement", MODELS),
        ("polynomials", MODELS),
        ("layers", LAYERS[0]),
        ("scores", LAYERS[0]),
        ("confusions", LAYERS[0] + CLASSES),
        ("conditions", CONDITIONS),
        ("rt", CONDITIONS),
        ("disagreements", [FIRST, LAYERS[0][-1]]),
    ],
)
def test_long_names_are_whole_inside_the_figure_and_apart(drawn, kind, names):
    figure, boxes = drawn[kind], {}
    for name in ("".join(name.split()) for name in names):
        texts = [it for it in figure.findobj(Text) if name in "".join(it.get_text().split())]
        assert texts, name
        boxes |= {text: text.get_window_extent() for text in texts if text.get_visible()}
    for box in boxes.values():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
        assert box.padded(-1).count_overlaps(list(boxes.values())) == 1


def test_fifty_layer_names_do_not_overlap(finished):
    rows = pd.concat([finished.layers] * 50, ignore_index=True)
    rows["layer"] = [f"stages.{n}.blocks.0.attention.projection" for n in range(50)]
    with house_style():
        curves.by_layer(rows, Estimate(value=0.8), Wording(Question()), canvas := Canvas())
        figure = canvas.figure
        figure.draw_without_rendering()
        boxes = [text.get_window_extent() for text in figure.axes[-1].get_xticklabels()]
    assert len(boxes) == 50
    assert all(box.count_overlaps(boxes) == 1 and box.y0 > 0 for box in boxes)


def test_a_line_never_breaks_within_a_number():
    with house_style():
        assert label("contrast -0.25 of max", 0.3).split("\n") == ["contrast", "-0.25", "of", "max"]


def test_conditions_are_in_order_and_no_colour_repeats(drawn):
    [legend] = drawn["conditions"].legends
    assert [" ".join(text.get_text().split()) for text in legend.texts] == CONDITIONS
    assert len({line.get_color() for line in legend.get_lines()}) == 8
    with house_style():
        assert all(len({to_hex(pen["color"]) for pen in pens(n)}) == n for n in (12, 13, 20))


@pytest.mark.parametrize(
    "names",
    [
        ["soa20", "SOA80", "soa160"],
        ["soa-20", "soa-80", "soa-160"],
        ["0.125", "0.25", "0.5", "2", "10"],
        ["-10 dB", "-5 dB", "0 dB", "5 dB", "no noise"],
        ["block 2, 80 ms", "block 2, 160 ms", "block 10, 20 ms"],
    ],
)
def test_numbers_in_names_sort_by_value(names):
    assert sorted(names[1:] + names[:1], key=natural_order) == names


def test_panels_stay_within_axes_that_were_placed_by_hand(finished):
    figure = Figure()
    finished.plot("layers", figure.add_axes((0.5, 0.2, 0.4, 0.6)))
    upper, lower = (axes.get_position() for axes in figure.axes)
    assert (lower.x0, lower.y0, upper.x1, upper.y1) == pytest.approx((0.5, 0.2, 0.9, 0.8))
