"""`--measure`, `--control-for` and `--by`, from the files to the folder."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from howdeep import HowdeepError, analyze
from howdeep_analysis.report.page import redraw
from tests.analysis.agreement.test_questions import partial_spearman
from tests.analysis.studies import QUICK, contents, images_computed, only_svg


def covariates_of(study):
    names = study.table["image"].unique()
    return pd.DataFrame({"image": names, "size": np.random.default_rng(0).random(len(names))})


@only_svg()
def test_every_output_says_what_rho_is(study, tmp_path):
    covariates = covariates_of(study)
    covariates[::-1].to_csv(tmp_path / "a,b.csv", sep=";", decimal=",")
    trials = study.table.assign(condition=np.where(study.table["participant"] < "005", "x", "y"))
    out, controls = tmp_path / "out", ["gabor", tmp_path / "a,b.csv"]
    options = QUICK | {"measure": "RT", "control_for": controls, "by": "condition"}
    analysis = analyze(study.images, trials, out=out, **options)

    rt = trials[trials["correct"] == 1].groupby("image")["rt_ms"].mean()
    scores = analysis.scores.set_index("image")["score"]
    gabor = analyze(study.images, trials, **QUICK | {"model": "gabor"}).scores.set_index("image")
    columns = scores, -rt, gabor["score"], covariates.set_index("image")["size"]
    expected = partial_spearman(*(column[rt.index] for column in columns))
    assert analysis.layers["rho"].item() == pytest.approx(expected)
    assert "people's speed beyond gabor and 'size'" in analysis.verdict
    assert "partial correlation between model scores and each image's mean correct RT" in (
        methods := (out / "methods.md").read_text()
    )
    assert "Gabor energy" in methods and "split by condition" in methods
    assert "Spearman's partial rho" in (out / "figures/agreement.svg").read_text()
    assert str(tmp_path) not in (out / "results.json").read_text()
    assert analysis.groups["group"].tolist() == ["x", "y"]
    assert analysis.controls.query("control == 'control-for'")["model"].tolist() == ["gabor"]


def test_the_tables_of_groups_outlast_a_redraw_but_not_an_analysis_without_groups(
    study, tmp_path, monkeypatch
):
    monkeypatch.setattr("howdeep_analysis.report.page.draw_report", lambda *arguments: None)
    analyze(study.images, study.trials, out=tmp_path, by="rt", **QUICK)
    redraw(tmp_path)
    assert {"groups.csv", "shifts.csv"} <= set(contents(tmp_path))
    assert analyze(study.images, study.trials, out=tmp_path, **QUICK).groups is None
    assert not {"groups.csv", "shifts.csv"} & set(contents(tmp_path))


@pytest.mark.parametrize("unused", [[], ["correct"], ["correct", "rt_ms"]])
def test_a_rating_needs_no_other_outcome(study, unused):
    trials = study.table.assign(response=study.table["rt_ms"] // 50).drop(columns=unused)
    analysis = analyze(study.images, trials, measure="response", easier="lower", **QUICK)
    means = trials.groupby("image")["response"].mean()[analysis.scores["image"]]
    expected = -spearmanr(analysis.scores["score"], means).statistic
    assert analysis.layers["rho"].item() == pytest.approx(expected)
    assert analysis.results["agreement"]["reliability"]["ceiling"]["low"] > 0
    assert "agrees with people's low 'response'" in analysis.verdict
    assert (analysis.results["behavior"] is None) == bool(unused)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "rating"}, "--easier higher .* or --easier lower"),
        ({"measure": "rt", "easier": "higher"}, "--easier is for a column"),
        ({"measure": "rating", "easier": "lower"}, "--measure: .* has no column 'rating'"),
        ({"measure": "rt_ms", "easier": "lower"}, "Use --measure rt"),
        ({"measure": "rt", "rt_column": "none"}, "no correct response has an RT"),
        ({"measure": "rt", "by": "rt"}, "leave one out"),
        ({"by": "condition"}, "needs 2 to 50 groups, and there are 1"),
        ({"control_for": "pixel"}, "Did you mean 'pixels'"),
        ({"control_for": "vgg16:conv9"}, "conv9"),
        ({"control_for": "absent.csv"}, "there is no table"),
    ],
)
def test_a_question_that_has_no_answer_is_refused_before_any_network_runs(study, options, message):
    before = images_computed()
    with pytest.raises(HowdeepError, match=message):
        analyze(study.images, study.trials, **QUICK | {"seed": 77} | options)
    assert images_computed() == before


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table[1:], "'size' has no value for 'animal/0.png'"),
        (lambda table: pd.concat([table, table[:1]]), "several rows for 'animal/0.png'"),
        (lambda table: table.assign(size="big"), "can't read 'big'. A covariate is a number"),
        (lambda table: table.assign(size=1), "the same for every image"),
        (lambda table: table.assign(image="0.png"), "fits 'animal/0.png', 'car/0.png'"),
        (lambda table: table[["size"]], "a column `image`"),
    ],
)
def test_covariates_are_joined_by_name_or_refused(study, spoil, message):
    with pytest.raises(HowdeepError, match=message):
        analyze(study.images, study.trials, control_for=spoil(covariates_of(study)), **QUICK)


def test_go_no_go_has_rts_of_one_class_and_no_rt_split(study):
    went = study.table["image"].str.startswith("animal") == study.table["correct"]
    trials = study.table.assign(rt_ms=study.table["rt_ms"].where(went))
    analysis = analyze(study.images, trials, measure="rt", **QUICK)
    assert any("30 of 60 images" in note and "'animal'" in note for note in analysis.notes)
    with pytest.raises(HowdeepError, match="only a go has an RT"):
        analyze(study.images, trials, by="rt", **QUICK)
