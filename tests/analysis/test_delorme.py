"""The command on a real experiment, against a separate implementation of the method."""

import json

import pandas as pd
import pytest

from benchmarks.harness.processes import howdeep
from howdeep import analyze
from tests.analysis.studies import images_computed, only_svg

ONE_SAMPLE = {"unit_samples": 1, "pixels": False, "draws": 200}


@pytest.fixture(scope="module")
def cross_fitted(delorme, tmp_path_factory):
    out = tmp_path_factory.mktemp("delorme") / "out"
    arguments = delorme / "images", delorme / "trials.csv", "--model", "vgg16", "--out", out
    return out, howdeep("analyze", *arguments)


def test_every_layer_matches_the_reference(delorme, cross_fitted):
    """The reference has one sample of units. Averaging four can only be more accurate."""
    reference, averaged = map(
        pd.read_csv, (delorme / "reference.csv", cross_fitted[0] / "layers.csv")
    )
    single = analyze(delorme / "images", delorme / "trials.csv", **ONE_SAMPLE).layers
    assert single["accuracy"].tolist() == pytest.approx(reference["accuracy"].tolist(), abs=0.04)
    assert (averaged["accuracy"] > reference["accuracy"] - 0.04).all()
    for ours in (single, averaged):
        assert ours["layer"].tolist() == reference["layer"].tolist()
        assert ours["rho"].tolist() == pytest.approx(reference["rho"].tolist(), abs=0.07)
        assert {"conv5_2", "conv5_3", "fc6"} <= set(ours["layer"][ours["tied"]])
        assert ours["converged"].all()


def test_it_prints_the_audit_the_table_and_the_verdict(cross_fitted):
    out, done = cross_fitted
    (verdict,) = json.loads((out / "results.json").read_text())["agreement"]["verdicts"]
    assert "Read 6,899 rows" in done.stderr
    assert sum(line.startswith("vgg16  ") for line in done.stdout.splitlines()) == 15
    assert verdict["sentence"] in done.stdout
    assert str(out / "report.html") in done.stdout


def test_the_gallery_opens_with_the_last_layers_worst_error(cross_fitted):
    peak, last = json.loads((cross_fitted[0] / "results.json").read_text())["galleries"]
    assert (peak["layer"], last["layer"]) == ("conv5_3", "fc7")
    assert last["images"][0]["image"] == "animal/71036.jpg"
    assert all((it["human_score"] > 0.5) == (it["model_score"] < 0) for it in last["images"])


def test_the_controls_lie_below_the_top_layers(cross_fitted):
    controls = dict(list(pd.read_csv(cross_fitted[0] / "controls.csv").groupby("control")))
    assert controls["shuffled"]["accuracy"].mean() == pytest.approx(0.5, abs=0.04)
    assert controls["shuffled"]["rho"].mean() == pytest.approx(0, abs=0.07)
    assert 0.55 < controls["pixels"]["accuracy"].item() < 0.8


def test_a_second_run_runs_no_network_and_gives_the_same(delorme, cross_fitted):
    before = images_computed()
    again = analyze(delorme / "images", delorme / "trials.csv")
    assert images_computed() == before
    assert again.results == json.loads((cross_fitted[0] / "results.json").read_text())


@only_svg()
def test_a_training_folder_with_few_animals(delorme, tmp_path):
    analyze(
        delorme / "images",
        delorme / "trials.csv",
        train=delorme / "train",
        out=tmp_path,
        **ONE_SAMPLE,
    )
    layers = pd.read_csv(tmp_path / "layers.csv").set_index("layer")
    assert len(layers) == 15
    assert layers.loc["conv1_1", "accuracy"] < 0.8 < 0.88 < layers.loc["fc7", "accuracy"]
    assert (layers.loc["conv4_1":, "rho_low"] > 0).all()
    scores = pd.read_csv(tmp_path / "scores.csv")
    called_animal = (scores["score"] > 0) == scores["image"].str.startswith("animal/")
    assert called_animal.groupby(scores["layer"]).mean().between(0.41, 0.59).all()
    assert "a separate set of 84 targets" in (tmp_path / "methods.md").read_text()
