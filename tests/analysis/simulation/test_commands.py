"""`simulate`, `power` and `demo`, on the real VGG16."""

import pandas as pd
import pytest

import howdeep
from benchmarks.harness import processes
from howdeep.cli import app
from howdeep.commands import demo
from howdeep.demo.drawing import draw_stimuli
from howdeep_analysis.simulation.planting import MOST_UNITS
from howdeep_analysis.trials.reader import read_trials
from howdeep_proto.analysis_folder import read_analysis
from howdeep_proto.errors import HowdeepError
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec, LayerRef
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.options.trials import TrialOptions
from tests.analysis.studies import only_svg


def run(*arguments):
    app([*map(str, arguments)], exit_on_error=False, result_action="return_value")


@pytest.fixture(scope="module")
def drawings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawings")
    draw_stimuli(folder, 40, seed=1)
    return folder


PLANTED = ["conv1_2", "conv4_1", "fc6"]


@pytest.fixture(scope="module")
def photographs(delorme):
    """With the units of the observers and of the analysis in the cache, from one pass."""

    def samples(name, seed, count):
        return [str(LayerRef(name, 1, seed).replicate(number)) for number in range(count)]

    def layer_ref(spec, text):  # A request has one number of units for all its layers.
        return LayerRef.parse(text, MOST_UNITS if text in observed else spec.units, spec.seed)

    observed = [*(f"{name}@5" for name in PLANTED), *samples("conv5_1", 5, 8)]
    names = pd.read_csv(delorme / "reference.csv")["layer"]
    analysed = [it for name in names for it in samples(name, 0, ReadoutOptions().unit_samples)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeatureSpec, "layer_ref", layer_ref)
        howdeep.extract(delorme / "images", layers=observed + analysed)
    return delorme / "images"


@pytest.mark.parametrize("planted", PLANTED)
def test_analyze_finds_the_planted_layer(planted, photographs, tmp_path):
    images, trials = photographs, tmp_path / "trials.csv"
    run("simulate", images, "--layer", f"{planted}@5", "--participants", 30, "--out", trials)
    layers = howdeep.analyze(images, trials, pixels=False, draws=200).layers
    assert abs(layers["rho"].argmax() - list(layers["layer"]).index(planted)) <= 1


def test_power_rises_with_participants(photographs, capsys):
    sizes = "--participants", "2,30", "--studies", 10
    run("power", photographs, "--layer", "conv5_1@5", *sizes)
    *_, few, many, _, answer = capsys.readouterr().out.splitlines()
    found = [int(row.split()[3].rstrip("%")) for row in (few, many)]
    assert found[0] < 80 <= found[1]
    assert answer.startswith("30 participants are enough to tell conv5_1@5 from fc7")


def test_simulated_trials_are_seeded_and_read_back(drawings, tmp_path):
    options = "--model pixels --layer pixels --participants 10 --sets 2 --timeouts 0.2"
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        run(
            "simulate",
            drawings,
            *options.split(),
            "--seed",
            seed,
            "--out",
            tmp_path / f"{name}.csv",
        )
    a, b, c = ((tmp_path / f"{name}.csv").read_text() for name in "abc")
    assert a == b != c
    table = read_trials(tmp_path / "a.csv", TrialOptions(), scan_folder(drawings).images).table
    assert len(table) == 200 and table["timeout"].sum() == 40
    assert table["correct"].mean() == pd.read_csv(tmp_path / "a.csv")["correct"].mean()
    assert table["participant"].str.startswith("simulated-").all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("simulate --layer conv9 --participants 5", "conv9"),
        ("simulate --layer fc6,fc7 --participants 5", "one layer"),
        ("simulate --layer fc6 --participants 0", "raise --participants"),
        ("simulate --layer fc6 --participants 1000000000", "Lower --participants"),
        ("simulate --layer fc6 --participants 5 --target cat", "no class 'cat'"),
        ("power --layer fc7", "must come before"),
        ("power --layer fc6 --participants many", "like 10,20,40"),
    ],
)
def test_bad_input_writes_nothing(command, message, drawings, tmp_path):
    name, *options = command.split()
    out = ["--out", tmp_path / "trials.csv"] if name == "simulate" else []
    with pytest.raises(HowdeepError, match=message):
        run(name, drawings, *options, *out)
    assert not list(tmp_path.iterdir())


def test_demo_finds_its_layer_and_runs_twice(tmp_path):
    folder = tmp_path / "howdeep-demo"
    done = processes.howdeep("demo", cwd=tmp_path)
    said = done.stdout
    assert (said + done.stderr).count("howdeep-demo") == 1 and "Wrote" not in said + done.stderr
    assert demo.NOTICE in said and "Report: howdeep-demo/analysis/report.html" in said
    assert "no person took part" in (folder / "analysis" / "report.html").read_text()
    first = read_analysis(folder / "analysis")
    [verdict] = first.results["agreement"]["verdicts"]
    assert (verdict["peak"], verdict["finding"]) == (demo.LAYER, "drop")

    (folder / "mine.txt").write_text("kept")
    with only_svg():
        demo.demo(out=folder)
    assert read_analysis(folder / "analysis").layers.equals(first.layers)
    assert (folder / "mine.txt").exists()


PIXELS = "--model", "pixels", "--participants", 4, "--layer"


def test_a_layers_own_seed_picks_the_observers_units(drawings, tmp_path):
    for layer in ("pixels@1", "pixels@77"):
        run("simulate", drawings, *PIXELS, layer, "--out", tmp_path / layer)
    assert (tmp_path / "pixels@1").read_text() != (tmp_path / "pixels@77").read_text()


@pytest.mark.parametrize(
    "real",
    [
        '[{"participant":"p1","image":"a.png","correct":1}]',
        "participant,image,label,correct,rt_ms,timeout\np1,simulated-cat.png,animal,1,400,0\n",
    ],
)
def test_only_simulated_trials_are_overwritten(drawings, tmp_path, real):
    arguments = "simulate", drawings, *PIXELS, "pixels", "--out", tmp_path / "trials"
    run(*arguments)
    run(*arguments)
    (tmp_path / "trials").write_text(real)
    with pytest.raises(HowdeepError, match="holds other data"):
        run(*arguments)
    assert (tmp_path / "trials").read_text() == real
