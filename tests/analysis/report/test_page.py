"""The page in real browsers: on a phone, in a dark or high-contrast theme, and on paper."""

import io
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from benchmarks.harness.firefox import firefox
from benchmarks.harness.processes import program
from tests.analysis.report.crowded import CONDITIONS, MODELS

# The first model's colour, and the ground that it is drawn on.
BLUE, WHITE = (0, 114, 178), (255, 255, 255)


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="module")
def high_contrast_firefox():
    theme = {"document_color_use": 2, "background_color": "#000000", "foreground_color": "#ffffff"}
    with firefox({f"browser.display.{name}": value for name, value in theme.items()}) as page:
        yield page


@pytest.fixture(params=["chromium", "firefox"])
def page(request):
    if request.param == "firefox":
        yield request.getfixturevalue("high_contrast_firefox")
    else:
        browser = request.getfixturevalue("chromium")
        with browser.new_page(color_scheme="dark", forced_colors="active") as page:
            yield page


def visit(page, analysis, width=1280):
    page.set_viewport_size({"width": width, "height": 700})
    page.goto((analysis.folder / "report.html").as_uri())


def texts(page, selector):
    return page.evaluate(f"[...document.querySelectorAll({selector!r})].map(it => it.textContent)")


def numbers_in(text):
    return "".join(f"{number};" for number in re.findall(r"-?\d+\.\d+", text))


def assert_a_figure_shows_on_a_dark_page(page):
    page.evaluate("document.querySelector('.figures img').scrollIntoView()")
    page.evaluate("document.querySelector('.figures img').decode()")
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)
    shares = [(np.abs(pixels - colour).max(axis=2) < 12).mean() for colour in (BLUE, WHITE)]
    assert pixels[0, 0].max() < 80 and shares[0] > 1e-4 and shares[1] > 0.2


def test_figures_show_in_a_high_contrast_theme(page, finished):
    visit(page, finished)
    assert page.evaluate("matchMedia('(forced-colors: active)').matches")
    assert_a_figure_shows_on_a_dark_page(page)


def test_a_dark_theme_is_dark_and_shows_the_figures(chromium, finished):
    with chromium.new_page(color_scheme="dark") as page:
        visit(page, finished)
        assert_a_figure_shows_on_a_dark_page(page)
        ink = page.evaluate("getComputedStyle(document.querySelector('td')).color")
    assert min(map(int, re.findall(r"\d+", ink))) > 200


@pytest.mark.parametrize("width", [390, 1280])
def test_a_crowded_page_fits_the_window(page, crowded, width):
    visit(page, crowded, width)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    scrolling = (
        "[...document.querySelectorAll('.scroll')].some(it => it.scrollWidth > it.clientWidth)"
    )
    assert page.evaluate(scrolling) == (width == 390)


def test_a4_has_every_number_whole_and_all_that_is_folded(page, crowded):
    visit(page, crowded)
    pdf = page.pdf(format="A4")
    done = subprocess.run([program("pdftotext"), "-raw", "-", "-"], input=pdf, capture_output=True)
    printed = done.stdout.decode()
    rows = page.evaluate(
        "[...document.querySelectorAll('.scroll tr')]"
        ".map(row => [...row.querySelectorAll('td')].map(cell => cell.textContent).join(' '))"
    )
    on_paper = numbers_in(printed)
    assert len(rows) > 100 and not [row for row in rows if numbers_in(row) not in on_paper]
    headings = {"".join(it.split()) for it in texts(page, "h2, h3, h4, dt, summary")}
    last_lines = [sheet.splitlines()[-1] for sheet in printed.split("\f") if sheet.strip()]
    assert not [line for line in last_lines if "".join(line.split()) in headings]
    assert "--fold-seed" in printed and crowded.results["stimuli"]["sha256"] in "".join(
        printed.split()
    )


def test_nothing_is_wider_than_a4(chromium, crowded):
    """Chromium would shrink the pages to fit, and other browsers would cut them."""
    with chromium.new_page() as page:
        page.emulate_media(media="print")
        visit(page, crowded, width := round(180 / 25.4 * 96))
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        clipped = (
            "[...document.querySelectorAll('.scroll')].some(it => it.scrollWidth > it.clientWidth)"
        )
        assert not page.evaluate(clipped)


def test_every_term_is_explained_and_no_zero_has_a_sign(chromium, finished, crowded):
    with chromium.new_page() as page:
        for analysis in (crowded, finished):
            visit(page, analysis)
            links = page.evaluate("[...document.links].map(it => it.hash.slice(1))")
            assert set(links) <= set(
                page.evaluate("[...document.querySelectorAll('[id]')].map(it => it.id)")
            )
            assert not re.search(r"-0\.0+\b", *texts(page, "body"))
        explained = " ".join(texts(page, "dt")).lower()
    for term in ("p(peak)", "tied", "error consistency", "unadjusted", "minrt"):
        assert term in explained


def test_conditions_are_in_the_order_of_their_numbers_and_each_model_has_a_gallery(
    chromium, crowded
):
    with chromium.new_page() as page:
        visit(page, crowded)
        assert [it for it in texts(page, "thead th") if it in CONDITIONS] == CONDITIONS
        assert [it for it in texts(page, "tbody th") if it in CONDITIONS] == 3 * CONDITIONS
        headings = texts(page, "h3")
    assert all(any(it.endswith(f"last layer of {model}") for it in headings) for model in MODELS)
