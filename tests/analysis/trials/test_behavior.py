import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from benchmarks.harness.processes import howdeep
from howdeep_analysis.behavior.summary import summarise_behavior
from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.reader import Trials
from howdeep_proto.task import Task


def simulated(random, people=12, images=240):
    """Observers who differ in skill, and guess when they answer early."""
    person, image = np.divmod(np.arange(people * images), images)
    rt = random.normal(420, 60, person.size).round()
    skill = random.normal(1.5, 0.6, people)[person]
    chance = np.where(rt < 360, 0.5, special.expit(skill))
    return pd.DataFrame(
        {
            "participant": person.astype(str),
            "image": image.astype(str),
            "label": np.where(image % 2, "animal", "other"),
            "target": image % 2 == 1,
            "correct": (random.random(person.size) < chance).astype(float),
            "timeout": False,
            "rt_ms": rt,
            "condition": "",
        }
    )


def summarise(table):
    return summarise_behavior(
        Trials(table, pd.DataFrame(), Task(("animal", "other"), ("animal",)), TrialAudit())
    )


def test_statistics_agree_with_scipy(read):
    table = simulated(np.random.default_rng(0))
    table["condition"] = np.array([500, 1000, 2000])[table["participant"].astype(int) % 3]
    table = table.drop(columns=["timeout", "target"])
    summary = summarise_behavior(read(table.to_csv(index=False)))

    animal = table["label"] == "animal"
    hits = stats.norm.ppf(table["correct"][animal].mean())
    alarms = stats.norm.ppf(1 - table["correct"][~animal].mean())
    assert summary.d_prime == pytest.approx(hits - alarms)
    assert summary.criterion == pytest.approx(-(hits + alarms) / 2)
    assert summary.d_prime_2afc == pytest.approx(2**0.5 * stats.norm.ppf(table["correct"].mean()))
    rts = table["rt_ms"][table["correct"] == 1]
    assert (summary.rt_mean_ms, summary.rt_sd_ms) == pytest.approx((rts.mean(), rts.std()))

    onsets = {}
    for (name, start), right in table.groupby(["participant", table["rt_ms"] // 20 * 20])[
        "correct"
    ]:
        if stats.binomtest(int(right.sum()), len(right), alternative="greater").pvalue < 0.05:
            onsets.setdefault(name, start + 10)
    assert {p.participant: p.min_rt_ms for p in summary.by_participant if p.min_rt_ms} == onsets
    values = list(onsets.values())
    assert summary.min_rt_ms == np.median(values)
    assert summary.intervals["min_rt_ms"] == stats.quantile_test(values).confidence_interval()

    groups = table.groupby(["condition", "participant"])["correct"].mean().to_numpy().reshape(3, 4)
    anova, tukey = stats.f_oneway(*groups), stats.tukey_hsd(*groups)
    assert list(summary.by_condition) == ["500", "1000", "2000"]
    assert (summary.anova.f, summary.anova.p) == pytest.approx(tuple(anova))
    assert (summary.anova.df_between, summary.anova.df_within) == (2, 9)
    assert [pair.p for pair in summary.anova.pairs] == pytest.approx(
        tukey.pvalue[np.triu_indices(3, 1)]
    )


def test_the_accuracy_interval_is_students_on_the_logit_scale():
    table = simulated(np.random.default_rng(1))
    means = table.groupby("participant")["correct"].mean()
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    width = (high - low) / (means.mean() * (1 - means.mean()))
    assert np.ptp(special.logit(summarise(table).intervals["accuracy"])) == pytest.approx(width)


def test_degenerate_data_says_what_is_missing(read):
    summary = summarise_behavior(read("image,correct,condition\na,1,x\nb,1,y\n"))
    assert (summary.accuracy, summary.d_prime, summary.anova) == (1, None, None)
    for subject in ("No d'", "No intervals", "No MinRT", "No ANOVA", "half a trial"):
        assert any(subject in note for note in summary.notes)
    json.dumps(summary.model_dump(), allow_nan=False)


def test_the_command_on_delorme(delorme):
    done = howdeep("behavior", delorme / "trials.csv", "--json")
    summary = json.loads(done.stdout)
    counts = [summary[name] for name in ("participants", "images", "trials", "timeouts")]
    assert counts == [14, 500, 6899, 0]
    assert (round(summary["accuracy"], 3), round(summary["d_prime"], 2)) == (0.935, 3.03)
    assert "go/no-go" in done.stderr


def test_delorme_is_go_no_go_without_its_response_column(read, delorme):
    table = pd.read_csv(delorme / "trials.csv")
    bare = read(table[["participant", "image", "correct", "rt_ms"]].to_csv(index=False)).table
    assert bare["correct"].tolist() == table["correct"].tolist()


def test_the_example_rebuilds_the_delorme_inputs(delorme, tmp_path):
    download, out = tmp_path / "download", tmp_path / "out"
    (download / "stimuli").mkdir(parents=True)
    for folder in (delorme / "bids").glob("sub-*"):
        (download / folder.name).symlink_to(folder)
    images = sorted(path.relative_to(delorme) for path in delorme.glob("*/*animal/*.jpg"))
    for image in images:
        (download / "stimuli" / image.name).symlink_to(delorme / image)
    example = runpy.run_path(Path(__file__).parents[3] / "examples/delorme2004/run.py")
    example["prepare"](download, out)
    assert (out / "trials.csv").read_bytes() == (delorme / "trials.csv").read_bytes()
    assert sorted(path.relative_to(out) for path in out.rglob("*.jpg")) == images
