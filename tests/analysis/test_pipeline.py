"""What goes into an analysis, and what its tables hold."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from scipy.stats import spearmanr

from howdeep import analyze
from howdeep.sources import open_source
from howdeep_analysis.pipeline import run_analysis
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import ImageFile, scan_folder, trial_files
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings
from tests.analysis.studies import QUICK, contents, draw_classes, images_computed, only_svg


def test_the_tables_agree_with_each_other_and_with_the_trials(study, finished):
    layers, scores, images = (
        pd.read_csv(finished.folder / f"{name}.csv") for name in ("layers", "scores", "images")
    )
    assert " ".join(layers[:0]).startswith("model layer depth accuracy rho rho_low rho_high p_peak")
    assert list(scores) == ["model", "layer", "image", "score"]
    assert list(images)[:4] == ["image", "label", "human_score", "n_trials"]
    human = study.table.groupby("image")["correct"].mean()
    assert images.set_index("image")["human_score"].to_dict() == pytest.approx(human.to_dict())
    assert layers["accuracy"].item() == (scores["score"] > 0).mean() > 0.7
    rho = spearmanr(scores["score"], human[scores["image"]]).statistic
    assert layers["rho"].item() == pytest.approx(rho)
    assert layers["rho_low"].item() > 0


def test_several_distractor_classes_are_accounted_for(finished):
    assert finished.results["stimuli"]["distractors"] == {"car": 18, "tree": 12}
    assert set(finished.images["label"][~finished.images["target"]]) == {"car", "tree"}


def test_without_a_folder_and_from_a_shuffled_data_frame(study, finished):
    analysis = analyze(study.images, study.table.sample(frac=1, random_state=0), **QUICK)
    assert analysis.folder is None
    assert analysis.verdict == finished.verdict
    pd.testing.assert_frame_equal(analysis.layers, finished.layers)


def test_a_data_frame_is_called_one(study):
    with pytest.raises(InputError, match="'<data frame>' has no column for the image"):
        analyze(study.images, study.table.rename(columns={"image": "x"}), **QUICK)


@only_svg()
def test_go_no_go_trials_in_several_files(study, finished, tmp_path):
    table = study.table[["participant", "image", "correct"]]
    goes = table["image"].str.startswith("animal/") == table["correct"]
    table = table.assign(rt_ms=pd.Series(200 + table.index % 499, table.index).where(goes))
    for name, trials in table.groupby("participant"):
        trials.to_csv(tmp_path / f"{name}.csv", index=False)
    paths, out = sorted(tmp_path.glob("*.csv")), tmp_path / "out"
    analysis = analyze(study.images, paths, min_rt=300, out=out, **QUICK)
    assert analysis.layers["rho"].tolist() == finished.layers["rho"].tolist()
    assert "faster than 300 ms counted as go responses" in (out / "methods.md").read_text()


def test_images_without_trials_are_counted_and_left_out(study):
    trials = study.table[~study.table["image"].str.startswith("tree/")]
    analysis = analyze(study.images, trials, **QUICK)
    assert set(analysis.scores["image"]) == set(analysis.images["image"]) == set(trials["image"])
    assert any("12" in line and "tree/0.png" in line for line in analysis.audit)


def test_classes_from_a_label_column(study, finished, tmp_path):
    for image in scan_folder(study.images).images:
        shutil.copy(image.path, tmp_path / image.name.replace("/", "-"))
    names = study.table["image"]
    trials = study.table.assign(
        image=names.str.replace("/", "-"), label=names.str.split("/").str[0]
    )
    analysis = analyze(tmp_path, trials, **QUICK)
    pd.testing.assert_frame_equal(analysis.layers, finished.layers)


@only_svg()
def test_a_training_folder_loses_its_copies_of_stimuli(study, tmp_path):
    draw_classes(tmp_path / "train", {"animal": 25, "house": 40}, seed=1)
    (tmp_path / "train/animal").rename(tmp_path / "train/Animal")
    shutil.copy(study.images / "car/3.png", tmp_path / "train/house/copy.png")
    out = tmp_path / "out"
    analysis = analyze(study.images, study.trials, train=tmp_path / "train", out=out, **QUICK)
    assert analysis.results["training"]["targets"] == {"Animal": 25}
    assert analysis.layers["accuracy"].item() > 0.7
    assert "house/copy.png = car/3.png" in (out / "report.html").read_text()
    methods = (out / "methods.md").read_text()
    assert "every copy of a stimulus (1 image)" in methods and "differed in size" in methods


def test_the_result_records_the_folds_that_were_possible(study):
    trials = study.table[study.table["image"].str.match(r"car|animal/[0-6]\.")]
    assert analyze(study.images, trials, **QUICK | {"folds": 10}).results["folds"] == 7


@only_svg()
def test_a_table_of_scores(study, finished, tmp_path):
    scores = study.table.groupby("image")["correct"].mean().to_frame("score")
    analysis = analyze(study.images, scores, out=tmp_path, **QUICK)
    assert analysis.layers["rho"].item() == pytest.approx(finished.layers["rho"].item())
    assert "a table of scores has no trials" in (tmp_path / "report.html").read_text()


def test_each_model_takes_its_own_layers_and_has_its_own_controls(study):
    options = QUICK | {"model": ["vgg16", "pixels"], "layers": "conv1_2,pixels,conv1_1"}
    analysis = analyze(study.images, study.trials, untrained=True, extra_seeds=1, **options)
    assert analysis.layers["layer"].tolist() == ["conv1_1", "conv1_2", "pixels"]
    assert len(analysis.verdict.splitlines()) == 3
    assert analysis.controls.groupby(["control", "model"]).size().to_dict() == {
        ("seed", "pixels"): 1,
        ("seed", "vgg16"): 2,
        ("shuffled", "pixels"): 1,
        ("shuffled", "vgg16"): 2,
        ("untrained", "untrained:vgg16"): 2,
    }
    repeat = analysis.controls.query("control == 'seed'")["rho"].tolist()
    other = analyze(study.images, study.trials, seed=1, extra_seeds=0, **options)
    assert repeat == pytest.approx(other.layers["rho"].tolist(), abs=1e-3)
    assert repeat != pytest.approx(analysis.layers["rho"].tolist(), abs=1e-3)


def test_only_the_first_run_computes_features(tmp_path):
    trials, start = draw_classes(tmp_path, {"animal": 12, "car": 12}, seed=2), images_computed()
    analyze(tmp_path, trials, **QUICK)
    assert images_computed() == start + 24
    analyze(tmp_path, trials[24:], classifier="logistic", **QUICK)
    assert images_computed() == start + 24


def test_jobs_in_threads_on_blobs_write_the_same_folder(study, finished, tmp_path):
    blobs = [
        ImageFile(image.name, shutil.copy(image.path, tmp_path / image.sha256))
        for image in scan_folder(study.images).images
    ]
    trials = shutil.copy(study.trials, tmp_path / "trials.csv")
    options = AnalysisOptions.model_validate_json(AnalysisOptions(**QUICK).model_dump_json())

    def job(out):
        files = trial_files(trials)
        run_analysis(blobs, None, files, options, source, Settings(), silent, print, out)
        return contents(out)

    with open_source() as source, ThreadPoolExecutor() as pool:
        first, second = pool.map(job, [tmp_path / "first", tmp_path / "second"])
    assert first == second == contents(finished.folder)


def test_no_two_steps_share_an_option_name():
    parts = AnalysisOptions.__bases__
    assert len(AnalysisOptions.model_fields) == sum(len(part.model_fields) for part in parts)


@only_svg()
def test_without_sampling_the_methods_claim_no_other_samples(study, tmp_path):
    analysis = analyze(study.images, study.trials, out=tmp_path, **QUICK | {"units": "mean"})
    assert "samples of units" not in (tmp_path / "methods.md").read_text()
    assert set(analysis.controls["control"]) == {"shuffled"}
