"""The page in real Chromium, the figures, and redrawing them from what was saved."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.harness.processes import howdeep, program
from howdeep import HowdeepError, analyze
from howdeep_analysis.report.page import redraw
from howdeep_proto.analysis_folder import read_analysis
from tests.analysis.studies import QUICK, contents, draw_study, only_svg

VERSION_1 = Path(__file__).parent / "version_1"
MARKUP = """'"><svg onload=alert(1) &amp;"""
TARGET, DISTRACTOR = "=1+1", "<!--{{7}}"
CONDITIONS = [r"$\frac{$ & <b>", "_猫"]


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.folder, tmp_path / "out")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    root = tmp_path_factory.mktemp("hostile")
    names = [f"{label}/{n}{MARKUP}.png" for label in (TARGET, DISTRACTOR) for n in range(15)]
    trials = draw_study(root / "images", names, [name.startswith(TARGET) for name in names])
    trials["condition"] = [CONDITIONS[int(person) % 2] for person in trials["participant"]]
    trials.to_csv(root / f"{MARKUP}.csv", index=False)
    options = QUICK | {"target": TARGET, "note": MARKUP}
    return names, analyze(root / "images", root / f"{MARKUP}.csv", out=root / "out", **options)


def test_the_page_fits_loads_nothing_and_keeps_names_as_text(hostile):
    (names, analysis), width = hostile, 360
    url, requests, complaints = (analysis.folder / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        # The page's own policy is off, so that it can't hide a fault in the escaping.
        page = browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.locator(".answer").inner_text() == analysis.verdict
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("script, svg").count() == 0
        shown = page.evaluate("[...document.querySelectorAll('.pictures img')].map(i => i.alt)")
        text = page.inner_text("body")
    assert (requests, complaints) == ([url], [])
    assert len(shown) > 6 and set(shown) <= set(names)
    assert all(name in text for name in [*shown, *CONDITIONS, f"{MARKUP}.csv"])


def test_names_stay_text_in_figures_tables_and_markdown(hostile):
    names, analysis = hostile
    for figure in ("conditions-pixels", "rt"):
        svg = ElementTree.parse(analysis.folder / f"figures/{figure}.svg")
        assert set(CONDITIONS) <= set(svg.getroot().itertext())
    for table in ("images", "scores"):
        cells = pd.read_csv(analysis.folder / f"{table}.csv", dtype=str).stack().dropna()
        assert not cells.str.startswith("=").any()
        assert set(getattr(analysis, table)["image"]) == set(names)
    assert "<" not in (analysis.folder / "methods.md").read_text().replace(r"\<", "")


def test_figures_come_in_three_formats_at_journal_size(finished):
    figures = finished.folder / "figures"
    kinds = ["accuracy", "agreement", "polynomials", "rt", "disagreements"]
    kinds += [f"{kind}-pixels" for kind in ("layers", "measures", "scores")]
    assert set(contents(figures)) == {f"{k}.{e}" for k in kinds for e in ("svg", "pdf", "png")}
    for kind in kinds:
        with Image.open(figures / f"{kind}.png") as png:
            assert round(png.width / png.info["dpi"][0] * 25.4) in (89, 183)
        assert b"/Type3" not in (figures / f"{kind}.pdf").read_bytes()


@only_svg()
def test_perfect_observers_get_reasons_and_no_nan(study, tmp_path):
    perfect = study.table.assign(correct=1)
    analysis = analyze(study.images, perfect, correct_column="correct", out=tmp_path, **QUICK)
    assert "every image has the same human score" in analysis.verdict
    assert analysis.layers["rho"].isna().all()
    page = (tmp_path / "report.html").read_text()
    assert ">nan" not in page and "None<" not in page and " nan" not in page


def test_the_command_redraws_the_same_bytes(finished, folder):
    shutil.rmtree(folder / "figures")
    (folder / "report.html").unlink()
    (folder / "methods.md").unlink()
    assert finished.verdict in howdeep("report", folder).stdout
    assert contents(folder) == contents(finished.folder)


def test_a_redraw_joins_by_name_and_keeps_what_is_the_users(finished, folder):
    scores = pd.read_csv(folder / "scores.csv", dtype=str)
    scores.sort_values("score").to_csv(folder / "scores.csv", index=False)
    (folder / "figures/layers-final.svg").write_text("mine")
    with matplotlib.rc_context({"font.size": 30}):
        redraw(folder)
        assert matplotlib.rcParams["font.size"] == 30
    assert contents(folder / "figures") == contents(finished.folder / "figures") | {
        "layers-final.svg": b"mine"
    }


@only_svg()
def test_a_new_analysis_leaves_no_stale_figure(study, folder):
    analyze(study.images, study.table.drop(columns="rt_ms"), out=folder, **QUICK)
    assert not list(folder.glob("figures/rt.*"))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("results.json", lambda text: text[:100], "damaged"),
        ("results.json", lambda text: text.replace('"points"', '"dots"'), "damaged"),
        ("results.json", lambda text: json.dumps(json.loads(text) | {"format_version": 3}), "Upgr"),
        ("scores.csv", lambda text: "\n".join(text.splitlines()[:-1]), "no longer match"),
        ("scores.csv", lambda text: text + text.splitlines()[-1], "no longer match"),
        ("images.csv", lambda text: text.replace(",", ";"), "images.csv"),
        ("images.csv", lambda text: "", "images.csv"),
    ],
)
def test_a_changed_folder_is_refused_and_kept(folder, name, change, message):
    (folder / name).write_text(change((folder / name).read_text()))
    before = contents(folder)
    with pytest.raises(HowdeepError, match=message):
        redraw(folder)
    assert contents(folder) == before


def test_a_version_1_folder_still_opens(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "out")
    redraw(folder)
    analysis = read_analysis(folder)
    assert analysis.layers["layer"].tolist() == ["conv1_1", "conv1_2"]
    page, pictures = (folder / "report.html").read_text(), analysis.results["gallery"]["images"]
    assert analysis.verdict in page
    assert pictures and all(picture["jpeg"] in page for picture in pictures)
    assert (folder / "figures/conditions-vgg16.pdf").exists()


def test_the_light_client_can_print_a_folder():
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["howdeep_analysis", "scipy", "matplotlib", "torch"]))
from howdeep.commands.analyze import print_analysis
from howdeep_proto.analysis_folder import read_analysis
print_analysis(read_analysis({str(VERSION_1)!r}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert read_analysis(VERSION_1).verdict in done.stdout, done.stderr
    assert "P(peak) is the share of bootstrap draws" in done.stdout
