"""`analysis.plot`, and an analysis in a notebook."""

import json
import shutil
from dataclasses import replace

import matplotlib
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import howdeep
from tests.analysis.report.test_report import VERSION_1
from tests.test_manual import example


def test_every_figure_of_the_report_goes_into_the_callers_axes(finished):
    names = [path.stem for path in (finished.folder / "figures").glob("*.svg")]
    assert len(names) >= 7
    for name in names:
        figure = Figure(figsize=(9, 4))
        other, axes = figure.subplots(1, 2)
        assert finished.plot(name, axes) is axes
        assert axes.has_data() and not other.has_data() and not figure.legends
        assert tuple(figure.get_size_inches()) == (9, 4)


def test_the_callers_style_is_used_and_kept(finished):
    style = {"font.size": 15, "axes.prop_cycle": matplotlib.cycler(color=["teal"])}
    with matplotlib.rc_context(style):
        axes = finished.plot("agreement")
    assert pyplot.gcf() is axes.figure
    pyplot.close(axes.figure)
    assert axes.yaxis.label.get_fontsize() == 15 and axes.yaxis.label.get_parse_math()
    assert axes.lines[0].get_color() == "teal"
    assert axes.lines[0].get_ydata().tolist() == pytest.approx(finished.layers["rho"].tolist())


def test_a_name_with_dollar_signs_is_no_formula(finished):
    results = json.loads(
        json.dumps(finished.results).replace('"layer": "pixels"', '"layer": "$^$"')
    )
    analysis = replace(finished, results=results, scores=finished.scores.assign(layer="$^$"))
    axes = analysis.plot("measures", Figure().subplots())
    axes.figure.draw_without_rendering()
    assert axes.get_xticklabels()[0].get_text() == r"\$^\$"


def test_an_old_folder_is_plotted_and_a_wrong_name_gets_the_right_ones():
    analysis = howdeep.read_analysis(VERSION_1)
    assert analysis.plot("agreement", Figure().subplots()).has_data()
    with pytest.raises(howdeep.HowdeepError, match=r"Did you mean 'accuracy'.*'agreement'"):
        analysis.plot("acuracy")
    with pytest.raises(howdeep.HowdeepError, match="one matplotlib Axes"):
        analysis.plot("accuracy", Figure().subplots(2))


def test_a_notebook_shows_the_verdict_and_keeps_text_as_text(finished):
    layers, results = (
        finished.layers.assign(layer="<i>", rho_low=-1e-5),
        finished.results | {"notes": ["<i>"]},
    )
    page = replace(finished, layers=layers, results=results)._repr_html_()
    assert finished.verdict in page and "image/svg" in page
    assert f">{finished.layers['rho'].item():.3f}<" in page
    assert ">0.000<" in page and "-0.000" not in page
    assert "<i>" not in page and page.count("&lt;i&gt;") == 2


def test_the_manuals_example(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished.folder, "out")
    exec(example("questions.md", "python"))
    pyplot.close("all")
    assert (tmp_path / "figure-3.pdf").read_bytes().startswith(b"%PDF")
