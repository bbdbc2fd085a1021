"""Simulated studies in every dialect give the true trials, or a stop."""

import random

import pytest

from benchmarks.harness.trial_files import IMAGES, SAMPLES, simulate
from howdeep_analysis.trials.dialects import DIALECTS
from howdeep_proto.errors import InputError

SEEDS = range(6)
# What a user would name once the reader no longer knows the software.
NAMED = {
    "opensesame": {
        "correct_column": "correct_judge",
        "response_column": "response_judge",
        "rt_column": "response_time_judge",
    },
    "gorilla": {"participant_column": "Participant Private ID"},
    "gorilla 2": {
        "participant_column": "Participant Private ID",
        "image_column": "Spreadsheet: image",
    },
    "inquisit": {"image_column": "stimulusitem2"},
    "mouse": {"rt_column": "mouse.time"},
    "labjs": {"rt_column": "duration"},
}


def truth(study, has_rt=True):
    """Each participant's image, outcome and RT per trial; None for a timeout."""
    return [
        [
            (t.image, t.right if t.key else None, t.rt if has_rt else None)
            for t in trials
            if not t.practice
        ]
        for trials in study.values()
    ]


def as_read(trials):
    table = trials.table.assign(image=trials.table["image"].str.rpartition("/")[2])
    cells = table[["image", "correct", "rt_ms"]].astype(object).where(table.notna(), None)
    return [[*map(tuple, rows.to_numpy())] for _, rows in cells.groupby(table["participant"])]


def test_every_dialect_has_a_sample():
    assert {dialect.name for dialect in DIALECTS} <= {s.dialect for s in SAMPLES.values()}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_dialect_gives_the_true_trials(read, name):
    sample = SAMPLES[name]
    for seed in SEEDS:
        study = simulate(random.Random(f"{name} {seed}"))
        images = IMAGES if sample.options or seed % 2 else None
        trials = read(sample.save(study, dict), images, **sample.options)
        assert as_read(trials) == truth(study), seed
        assert f"Read as {sample.dialect}:" in " ".join(trials.audit.lines())


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if sample.signature])
def test_without_its_signature_it_is_the_truth_or_a_stop(read, name):
    sample = SAMPLES[name]

    def hide(row):
        return {column: row[column] for column in row if column not in sample.signature.split(",")}

    for seed in SEEDS:
        study = simulate(random.Random(f"{name} hidden {seed}"))
        options = sample.options | (NAMED.get(name, {}) if seed % 3 else {})
        images = IMAGES if sample.options or seed % 2 else None
        try:
            trials = read(sample.save(study, hide), images, **options)
        except InputError:
            continue
        has_rt = trials.table["rt_ms"].notna().any()  # To find no RT column gives no number.
        assert as_read(trials) == truth(study, has_rt), seed
