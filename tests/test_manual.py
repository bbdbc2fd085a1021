"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.harness.processes import program, service
from tests.extractor.pictures import write_pictures

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[1]


def test_the_curl_and_python_examples(tmp_path):
    write_pictures(tmp_path, ["cat.jpg", "dog.jpg", "photos/cat.jpg"])
    program("curl")
    with service("extractor") as server:

        def run(interpreter, code):
            code = code.replace("localhost:8000", f"localhost:{server.port}")
            return subprocess.check_output([interpreter, "-c", code], cwd=tmp_path, text=True)

        [image] = json.loads(run("bash", example("http-api.md", "bash")))["images"]
        assert (image["name"], len(image["features"]["conv5_2"])) == ("cat.jpg", 4096)
        assert (
            run(sys.executable, example("http-api.md", "python"))
            == "['cat.jpg' 'dog.jpg'] (2, 4096)\n"
        )
        assert run(sys.executable, example("models.md", "python")).startswith("cat.jpg (1, 4096)")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], (
                anchor
            )
