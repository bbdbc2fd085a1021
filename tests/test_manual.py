"""The manual's examples run, and its links lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import howdeep
from benchmarks.harness.processes import program, service
from tests.extractor.pictures import picture, write_pictures

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]


def example(page, language, containing=""):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    return next(block for block in blocks if containing in block)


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


def test_features_go_into_rsatoolbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = howdeep.extract([picture(seed) for seed in range(5)], "pixels", "pixels@1,pixels@2")
    features.save("features.npz")
    exec(example("models.md", "python", "rsatoolbox"), made := {})
    assert np.allclose(
        made["rdms"].get_matrices()[1], 1 - np.corrcoef(features["pixels@2"]), atol=1e-5
    )
    assert list(made["rdms"].rdm_descriptors["layer"]) == list(features)
    assert list(made["rdms"].pattern_descriptors["image"]) == features.images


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
