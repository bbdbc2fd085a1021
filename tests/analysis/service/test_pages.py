"""The service's pages in a real browser."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from benchmarks.harness.participant import chromium
from tests.analysis.service.driving import BRIEF, ENDLESS, ended, get, submission, submit

MARKUP = "<i>zebra</i>"


@pytest.fixture(scope="module")
def page():
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        page, problems = browser.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        yield page
        assert not problems
    expect.set_options(timeout=None)


def test_programs_still_get_json(server):
    assert get(server.url, "/")["service"] == "howdeep analysis"
    assert "no job" in httpx.get(f"{server.url}/jobs/{'0' * 12}").json()["detail"]


def test_a_job_is_followed_from_the_queue_to_its_report(server, held, lab, page):
    blocker = submit(server.url, submission(server.url, lab, ENDLESS))
    job = submit(server.url, submission(server.url, lab, BRIEF | {"seed": 4}, draw=True))
    page.goto(server.url)
    running = page.locator("article", has_text=blocker)
    expect(running).to_contain_text(re.compile(r"running.*of pixels\s+\d+ of \d+", re.S))
    page.locator("article", has_text=job).get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("queued")

    httpx.delete(f"{server.url}/jobs/{blocker}").raise_for_status()
    expect(page.locator("progress").first).to_be_visible()
    held.allow()
    report = page.frame_locator("iframe").locator("body")
    expect(report).to_contain_text("pixels")
    assert report.evaluate("origin") == "null", "it has none of the service's rights"
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    archive = httpx.get(f"{server.url}/jobs/{job}/archive").content
    assert download.value.path().read_bytes() == archive

    assert page.goto(f"{server.url}/jobs/{blocker}").status == 404
    expect(page.get_by_role("alert")).to_contain_text("There is no job")


def test_a_failed_job_says_why_as_text(server, lab, page):
    body = submission(server.url, lab, BRIEF | {"target": MARKUP})
    job = ended(server.url, submit(server.url, body))["id"]
    page.goto(f"{server.url}/jobs/{job}")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("article", has_text=job)).to_contain_text(MARKUP)


def test_an_outage_shows_until_it_is_over(server, page):
    page.goto(server.url)
    page.context.set_offline(True)
    expect(page.locator("#offline")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#offline")).to_be_hidden()
