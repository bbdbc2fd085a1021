"""Studies in which people name the class, from their files to the report."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import spearmanr

import howdeep
from howdeep.cli import app
from howdeep_analysis.behavior.summary import summarise_behavior
from howdeep_analysis.inputs import read_inputs
from howdeep_analysis.report.page import redraw
from howdeep_analysis.scoring.split import split_images
from howdeep_analysis.scoring.stored import readout_memo
from howdeep_analysis.trials.reader import read_trials
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import scan_folder, trial_files
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings
from tests.analysis.studies import QUICK, contents, only_svg

TINTS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "yellow": (1, 1, 0)}


def draw_tints(folder, tints=TINTS, seed=0):
    """Returns trials in which observers err more, the fainter the tint."""
    rng, rows = np.random.default_rng(seed), []
    for label, tint in tints.items():
        (folder / label).mkdir(parents=True)
        for number, strength in enumerate(rng.uniform(0, 1, 12)):
            colours = rng.uniform(0, 170, (6, 6, 3)) + 85 * strength * np.array(tint)
            name = f"{label}/{number}.png"
            Image.fromarray(colours.astype(np.uint8)).resize((48, 48)).save(folder / name)
            for person in range(8):
                said = label if rng.random() < strength else rng.choice(list(TINTS))
                rows.append((person, name, label, said, rng.integers(300, 900)))
    return pd.DataFrame(rows, columns=["participant", "image", "shown", "response", "rt"])


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tints")
    draw_tints(folder / "images").to_csv(folder / "trials.csv", index=False)
    return folder


@pytest.fixture
def table(root):
    return pd.read_csv(root / "trials.csv")


@pytest.fixture
def read(root, tmp_path):
    def read(table, **options):
        table.to_csv(tmp_path / "trials.csv", index=False)
        images = scan_folder(root / "images").images
        return read_trials(tmp_path / "trials.csv", TrialOptions(**options), images)

    return read


@only_svg()
def test_naming_gets_rho_confusions_and_a_report_that_redraws(root, table, tmp_path):
    analysis = howdeep.analyze(root / "images", root / "trials.csv", out=tmp_path, **QUICK)
    human = (table["response"] == table["shown"]).groupby(table["image"]).mean()
    scores, [row] = analysis.scores.set_index("image")["score"], analysis.layers.itertuples()
    assert row.rho == pytest.approx(spearmanr(human, scores[human.index])[0])
    assert 0 < row.rho_low < row.rho and row.confusion_r_low < row.confusion_r
    assert row.accuracy == pytest.approx((scores > 0).mean()) and np.isnan(row.rho_targets)
    confusions = analysis.results["confusions"]
    assert confusions["people"] == pd.crosstab(table["response"], table["shown"]).to_dict()
    [own] = confusions["layers"]
    assert sum(own["matrix"][name][name] for name in TINTS) == (scores > 0).sum()
    assert analysis.results["behavior"]["d_prime_2afc"] is None
    methods = (tmp_path / "methods.md").read_text()
    assert "48 images in 4 classes" in methods and "strongest other class" in methods
    assert "target" not in methods and "I2n" not in methods
    before = contents(tmp_path)
    redraw(tmp_path)
    assert contents(tmp_path) == before and "figures/confusions-pixels.svg" in before

    howdeep.analyze(root / "images", root / "trials.csv", out=tmp_path, target="red,blue", **QUICK)
    assert "collapsed to target or distractor" in (tmp_path / "methods.md").read_text()
    assert "figures/confusions-pixels.svg" not in contents(tmp_path)


def test_simulated_observers_name_classes_and_are_read_back(root, tmp_path):
    flags = f"simulate {root / 'images'} --model pixels --layer pixels --participants 20 --out"
    for _ in range(2):  # Its own file may be replaced.
        app([*flags.split(), str(tmp_path / "trials.csv")], result_action="return_value")
    written = pd.read_csv(tmp_path / "trials.csv").dropna()
    assert (written["response"] == written["label"]).equals(written["correct"] == 1)
    [row] = howdeep.analyze(root / "images", tmp_path / "trials.csv", **QUICK).layers.itertuples()
    assert row.rho_low > 0 and row.confusion_r > 0
    with pytest.raises(InputError, match="--bias"):
        app([*flags.split(), str(tmp_path / "new.csv"), "--bias=1"], result_action="return_value")


def test_a_training_set_needs_every_class_and_loses_any_other(root, tmp_path):
    study = root / "images", root / "trials.csv"
    draw_tints(tmp_path / "all", {name.upper(): it for name, it in TINTS.items()} | {"a": 0}, 1)
    analysis = howdeep.analyze(*study, train=tmp_path / "all", **QUICK)
    assert analysis.results["training"]["classes"] == dict.fromkeys(TINTS, 12)
    assert analysis.layers["accuracy"].item() > 0.5
    draw_tints(tmp_path / "few", {"red": 0, "blue": 0, "green": 0}, 1)
    with pytest.raises(InputError, match="no sub-folder for the class 'yellow'"):
        howdeep.analyze(*study, train=tmp_path / "few", **QUICK)


def test_two_classes_without_a_target_are_read_as_with_one(root, table, tmp_path):
    pair = ["blue", "red"]
    table = table[table["shown"].isin(pair) & table["response"].isin(pair)]
    table.to_csv(tmp_path / "trials.csv", index=False)
    named, sided = (
        howdeep.analyze(root / "images", tmp_path / "trials.csv", **QUICK, **options).layers
        for options in ({}, {"target": "red"})
    )
    columns = ["accuracy", "rho", "rho_low", "rho_high"]
    pd.testing.assert_frame_equal(named[columns], sided[columns])


def test_a_class_that_is_too_small_is_named(root, table, tmp_path):
    table[~table["image"].str.match(r"yellow/\d\.")].to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(InputError, match="under 4 different images of 'yellow'"):
        howdeep.analyze(root / "images", tmp_path / "trials.csv", **QUICK)


def test_keys_stand_for_classes_and_other_is_always_wrong(read, table):
    keys = table.assign(response=table["response"].str[0].mask(table.index == 0, "x"))
    trials = read(keys, responses=[*(f"{name[0]}={name}" for name in TINTS), "x=other"]).table
    assert trials.loc[0, ["correct", "choice"]].tolist() == [0, -1]
    assert np.take(sorted(TINTS), trials["choice"][1:]).tolist() == table["response"][1:].tolist()


def test_a_forgotten_target_does_not_pass_for_naming(read, table):
    is_warm = table[["shown", "response"]].isin(["red", "yellow"])
    keys = np.where(is_warm["response"], "f", "j")
    two_way = table.assign(response=keys, correct=is_warm["shown"] == is_warm["response"])
    for options in ({}, {"two_way": True}, {"task": "go-no-go"}):
        with pytest.raises(InputError, match="--target"):
            read(two_way, **options)


@pytest.mark.parametrize("target", ["", "red,yellow"])
def test_an_answer_column_is_never_overridden_in_silence(read, table, target):
    assert len(read(table, answer_column="shown", target=target).table) == len(table)
    with pytest.raises(InputError, match=r"contradicts.*--answer-column"):
        read(table.assign(shown=table["shown"].shift(96)), answer_column="shown", target=target)


def test_min_rt_takes_chance_from_the_number_of_classes(read, table):
    # In one bin, 26 of 48 are right: far above a quarter, and no better than a half.
    table = table[table["participant"] == 0].assign(rt=np.linspace(401, 419, 48))
    wrong = np.where(table["shown"] == "red", "blue", "red")
    table["response"] = np.where(np.arange(48) % 24 < 13, table["shown"], wrong)
    assert summarise_behavior(read(table)).min_rt_ms == 410


def test_the_silhouettes_as_published(shared_data):
    folder, options = shared_data / "silhouettes", AnalysisOptions()
    images = scan_folder(folder / "images").images
    inputs = read_inputs(images, None, trial_files(folder / "trials"), options, print)
    summary = summarise_behavior(inputs.trials)
    assert (summary.participants, summary.timeouts, round(summary.accuracy, 3)) == (10, 22, 0.764)
    split = split_images(inputs.stimuli, None, options, readout_memo(Settings()), silent)
    # Two bottles are near copies.
    assert (len(split.named), split.smallest_class, split.families) == (16, 9, [])
