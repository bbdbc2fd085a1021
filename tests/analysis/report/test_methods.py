"""methods.md says all that was done, and no two analyses that differ share it."""

import re
import shlex

import pandas as pd
import pytest

import howdeep
from howdeep.cli import app
from howdeep_analysis.report.methods import methods_of
from howdeep_analysis.report.page import results_of
from howdeep_proto.options.analysis import AnalysisOptions
from tests.analysis.report.test_report import VERSION_1
from tests.analysis.studies import QUICK

# Other values of every option. The text itself must tell each of these.
TOLD = {
    "units": [301, "all", "mean", "cls"],
    "seed": [1],
    "note": ["Pilot data."],
    "fit": ["pad", "stretch"],
    "background": ["#808080"],
    "grey": [True],
    "luminance": [100, 101],
    "size": [64],
    "keep": [["block=main"], ["block=main,extra"], ["block=main", "hand=left"]],
    "drop": [["block=main"], ["participant=p*"]],
    "unfinished": ["keep"],
    "practice": ["keep"],
    "unmatched": ["drop"],
    "repeats": ["keep", "first"],
    "late_responses": ["count", "ignore"],
    "deadline_ms": [1000],
    "two_way": [True],
    "task": ["choice"],
    "timeouts": ["wrong", "half"],
    "min_accuracy": [0.6, 0.65],
    "min_rt": [150, 150.5],
    "max_rt": [150],
    "unit_samples": [1, 2],
    "classifier": ["logistic"],
    "c_grid": [[0.01], [1e-5, 1e-2], [1e-5, 1e-3, 1e-2]],
    "c_rule": ["best"],
    "fold_repeats": [2],
    "c_folds": [3],
    "fold_seed": [1],
    "copies": ["exact"],
    "group_pattern": ["none"],
}
# The text tells what came of these, so here, with the results held fixed, only the flags differ.
LISTED = {
    "layers": [["pixels"]],
    "draws": [300],
    "pixels": [False],
    "untrained": [True],
    "extra_seeds": [1],
    "target": [["animal", "car"]],
    "folds": [4],
    "task": ["go-no-go"],
    "practice": ["known"],
    "group_pattern": ["^(.)"],
    "measure": ["rt"],
    "easier": ["higher"],
    "control_for": [["gabor"], ["gabor", "a, b.csv"]],
    "by": ["rt", "condition"],
    "participant_from": ["file"],
    "sheet": ["it's 2"],
    "consecutive_rows": ["trials", "one-trial"],
    "responses": [["s=animal", "l=car"]],
    "no_response": [["-1"]],
    "rt_unit": ["s"],
} | {name: ["other"] for name in AnalysisOptions.model_fields if name.endswith("_column")}


def variants(results, values):
    for name, others in values.items():
        for value in others:
            options = AnalysisOptions(**results.options | {name: value}).model_dump(mode="json")
            yield options, methods_of(results.model_copy(update={"options": options}))


def test_every_option_changes_the_methods(finished):
    assert {"model", *TOLD, *LISTED} == set(AnalysisOptions.model_fields)
    results = results_of(finished)
    told = [methods_of(results), *(text for _, text in variants(results, TOLD))]
    without_flags = {re.sub("The options that differed.*", "", " ".join(text)) for text in told}
    assert len(without_flags) == len(told)
    every = told + [text for _, text in variants(results, LISTED)]
    assert len(set(map(tuple, every))) == len(every)


def test_the_flags_in_the_methods_give_the_same_options(finished):
    results, lists = results_of(finished), {"keep", "c_grid", "control_for", "no_response"}
    kinds = {*lists, "pixels", "grey", "sheet", "min_rt"}
    values = {name: others[-1:] for name, others in (TOLD | LISTED).items() if name in kinds}
    for options, text in variants(results, values):
        flags = shlex.split(re.search(r"defaults were: (.*)\. The SHA", text[-1])[1])
        parsed = app.parse_args(["analyze", "a", "b", "--out=c", *flags])[1].kwargs
        parts = [part for part in parsed.values() if hasattr(part, "model_dump")]
        again = AnalysisOptions(**{name: value for part in parts for name, value in part})
        assert again.model_dump(mode="json") == options


def test_other_data_change_the_methods(finished):
    results = results_of(finished)
    changes = [
        {},
        {"trial_files": {"trials.csv": "0" * 64}},
        # A file's name can say whose trials it holds.
        {"trial_files": {"ann_1.csv": "0" * 64, "ann_2.csv": "1" * 64, "bo_1.csv": "2" * 64}},
        {"trial_files": {"ann_1.csv": "0" * 64, "bo_2.csv": "1" * 64, "bo_1.csv": "2" * 64}},
        {"stimuli": results.stimuli.model_copy(update={"sha256": "0" * 64})},
        {"training": results.stimuli},
        {"training": results.stimuli.model_copy(update={"sha256": "0" * 64})},
    ]
    assert len({tuple(methods_of(results.model_copy(update=it))) for it in changes}) == len(changes)


def test_a_networks_input_and_a_controls_weights_change_the_methods(finished):
    results = results_of(finished)
    pixels = results.models["pixels"]

    def methods(name, input=pixels.input, **changes):
        provenance = pixels.provenance.model_copy(update=changes)
        models = {name: pixels.model_copy(update={"provenance": provenance, "input": input})}
        return methods_of(results.model_copy(update={"models": results.models | models}))

    assert methods("pixels", identity="0") != methods("pixels", identity="1")
    assert methods("control", None, weights_sha256="0") != methods("control", None)
    # As for a torch module in memory, which is analysed twice.
    assert methods("pixels", None, identity="0") == methods("pixels", None, identity="1")


def test_a_training_set_has_no_folds_but_those_that_choose_c(finished):
    results = results_of(finished)
    results = results.model_copy(update={"training": results.stimuli})
    chosen, fixed = (" ".join(it) for _, it in variants(results, {"c_grid": [[1, 2], [1]]}))
    assert "each with new folds for choosing C and a new sample" in chosen
    assert "each with a new sample" in fixed


def test_every_exclusion_is_told_with_its_size(study, tmp_path):
    main = study.table.assign(block="main", hand="left", rt_ms=study.table["rt_ms"].clip(lower=200))
    main = main[main["image"] != "tree/0.png"]
    guesser = main[main["participant"] == "000"].assign(participant="guesser", correct=0)
    extra = [
        main[:2].assign(block="warm-down"),
        main[:3].assign(hand="right"),
        main[:4].assign(block="practice"),
        main[:5].assign(image=[f"lost{number}.png" for number in range(5)]),
        main[:6],
        main[:7].assign(participant="hasty", rt_ms=90),
    ]
    pd.concat([main, guesser, *extra]).to_csv(tmp_path / "a.csv", index=False)
    rules = {"keep": "block=main,practice", "drop": "hand=right", "unmatched": "drop"}
    rules |= {"repeats": "first", "min_rt": 100, "min_accuracy": 0.2, "consecutive_rows": "trials"}
    analysis = howdeep.analyze(study.images, tmp_path / "a.csv", **rules, **QUICK)
    methods = " ".join(methods_of(results_of(analysis)))
    for sentence in (
        "Images without human data were left out (1 image).",
        "590 trials from 10 participants",
        "excluded unless 'block' was 'main' or 'practice' (2 trials).",
        "excluded if 'hand' was 'right' (3 trials).",
        "Practice trials were excluded (4 trials).",
        "not among the stimuli were excluded (5 trials).",
        "later showings were excluded (6 trials).",
        "faster than 100 ms were excluded (7 trials).",
        "below 0.2 on their remaining trials were excluded (1 participant).",
    ):
        assert sentence in methods


@pytest.mark.parametrize("named", [True, False])
def test_no_list_is_cut_short(finished, named):
    results, classes = results_of(finished), {f"class{number}": 2 for number in range(30)}
    stimuli = results.stimuli.model_copy(update={"classes" if named else "distractors": classes})
    methods = " ".join(methods_of(results.model_copy(update={"stimuli": stimuli})))
    assert all(repr(name) in methods for name in classes)


def test_version_1_claims_no_counts_and_no_later_method():
    methods = " ".join(methods_of(results_of(howdeep.read_analysis(VERSION_1))))
    assert "treated as fixed" in methods and "Any practice trials" in methods
    assert "0 trials)" not in methods and "averaged" not in methods
