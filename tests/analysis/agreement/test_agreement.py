"""`measure_agreement` on made-up studies whose answer is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.calibration import DESIGNS, WITHOUT_DROP, calibrate
from benchmarks.harness.simulated import fixed_scores
from howdeep_analysis.agreement.results import Agreement, Curve, Estimate
from howdeep_analysis.agreement.summary import measure_agreement
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.report.sentences import with_notes
from howdeep_analysis.report.verdicts import with_sentences
from howdeep_analysis.simulation.observers import deal_images, simulate_trials
from howdeep_proto.errors import InputError
from howdeep_proto.options.observers import Observers

IMAGES = [f"{number:03}.jpg" for number in range(200)]
IS_TARGET = np.arange(200) % 2 == 0
EASE, *NOISE = np.random.default_rng(0).normal(size=(5, 200))
GOOD, FAIR, POOR = EASE + 0.3 * NOISE[0], EASE + 1.5 * NOISE[1], EASE + 3 * NOISE[2]
DEAD = np.zeros(200)


def observe(participants=20, sets=1, scores=EASE + 1, seed=0):
    rng = np.random.default_rng(seed)
    shown = deal_images(IS_TARGET, participants, sets, rng)
    return simulate_trials(IMAGES, IS_TARGET, scores, shown, Observers(), rng)


TRIALS = observe()


def curves_of(models):
    return [
        Curve(model=model, layer="abcdef"[position], depth=position, control=model == "control")
        for model, layers in models.items()
        for position in range(len(layers))
    ]


def measure(people=TRIALS, **models):
    scores = [layer for layers in models.values() for layer in layers]
    result = measure_agreement(
        people, curves_of(models), fixed_scores(IMAGES, IS_TARGET, scores), 200
    )
    assert Agreement.model_validate_json(result.model_dump_json()) == result
    return with_sentences(result)


def test_each_correlation_is_scipys():
    [layer] = measure(net=[FAIR]).layers
    human = TRIALS.groupby("image")["correct"].mean().to_numpy()
    rt = TRIALS[TRIALS["correct"] == 1].groupby("image")["rt_ms"].mean().reindex(IMAGES)
    target = TRIALS["image"].isin(np.array(IMAGES)[IS_TARGET])
    said_target = TRIALS["correct"].where(target, 1 - TRIALS["correct"]).groupby(TRIALS["image"])
    for estimate, pair in [
        (layer.rho, (FAIR, human)),
        (layer.estimates["rho_targets"], (FAIR[IS_TARGET], human[IS_TARGET])),
        (layer.estimates["rho_distractors"], (FAIR[~IS_TARGET], human[~IS_TARGET])),
        (layer.estimates["rho_unadjusted"], (np.where(IS_TARGET, FAIR, -FAIR), said_target.mean())),
        (layer.estimates["rho_rt"], (FAIR, rt)),
    ]:
        assert estimate.value == pytest.approx(stats.spearmanr(*pair, nan_policy="omit").statistic)
        assert estimate.low < estimate.value < estimate.high


@pytest.mark.parametrize(
    ("layers", "finding", "tied", "words"),
    [
        ([POOR, GOOD, FAIR], "drop", "b", "agreement drops by the last layer, c"),
        ([POOR, GOOD, GOOD, FAIR], "drop", "bc", "at c .* ties with b"),
        ([POOR, GOOD, GOOD + 0.2 * NOISE[3]], "no_drop", "bc", "no evidence of a drop"),
        ([POOR, FAIR, GOOD], "peak_at_last", "c", "the peak is the last layer"),
        ([GOOD, GOOD, GOOD], "peak_at_last", "abc", "All layers of net tie"),
        ([GOOD], "one_layer", "a", "agrees with people at a"),
        ([-FAIR, -GOOD], "no_agreement", "a", "no evidence that any layer"),
        ([DEAD, GOOD, FAIR], "drop", "b", "agreement drops"),
        ([POOR, GOOD, DEAD], "undefined", "b", "c, gives every image the same score"),
        ([DEAD, DEAD], "undefined", "", "no verdict on net"),
    ],
)
def test_verdicts(layers, finding, tied, words):
    result = measure(net=layers)
    [verdict] = result.verdicts
    assert (verdict.finding, "".join(verdict.tied)) == (finding, tied)
    assert pd.Series(verdict.sentence).str.contains(words).item(), verdict.sentence
    assert sum(layer.p_peak or 0 for layer in result.layers) == pytest.approx(1 if tied else 0)


def test_a_drop_is_told_with_both_rhos_and_its_direction():
    result = measure(net=[GOOD, FAIR])
    peak, last = (layer.rho.value for layer in result.layers)
    sentence = result.verdicts[0].sentence
    assert f"at a (rho {peak:.2f}, 95% interval" in sentence
    assert f"b (rho {last:.2f}). The difference, a minus b, is {peak - last:.3f} (95%" in sentence


def test_equal_layers_share_the_chance_of_being_the_peak():
    assert [layer.p_peak for layer in measure(net=[POOR, GOOD, GOOD]).layers] == [0, 0.5, 0.5]


def test_models_are_compared_and_controls_only_measured():
    result = measure(weak=[POOR], control=[EASE], strong=[FAIR, GOOD], twin=[GOOD])
    assert result.layers[1].rho.low > 0.5 and result.layers[1].p_peak is None
    assert [verdict.model for verdict in result.verdicts] == ["weak", "strong", "twin"]
    weak_strong, _, strong_twin = result.comparisons
    assert weak_strong.difference.high < 0
    weak, strong, gap = result.layers[0].rho, result.layers[3].rho, weak_strong.difference
    assert weak_strong.sentence.endswith(
        f"strong agrees with people more than weak does (rho {strong.value:.2f} at b against rho "
        f"{weak.value:.2f} at a). The difference, strong minus weak, is "
        f"{strong.value - weak.value:.3f} (95% interval {-gap.high:.3f} to {-gap.low:.3f})."
    )
    assert strong_twin.difference.value == 0 and "no evidence" in strong_twin.sentence


def test_no_order_and_no_other_model_changes_a_number():
    layers, rng = [POOR, GOOD, FAIR], np.random.default_rng(1)
    trials = observe(sets=2).assign(rt_ms=lambda table: table["rt_ms"] / 3)
    alone = measure(trials, net=layers)
    order = rng.permutation(200)
    mixed = measure_agreement(
        trials.sample(frac=1, random_state=rng),
        curves_of({"other": [EASE], "net": layers})[::-1],
        fixed_scores(
            np.take(IMAGES, order), IS_TARGET[order], np.array([EASE, *layers])[::-1, order]
        ),
        draws=200,
    )
    same = {"layers": mixed.layers[2::-1], "verdicts": mixed.verdicts[:1], "comparisons": ()}
    assert with_sentences(mixed.model_copy(update=same)) == alone


def test_conditions_have_their_own_curves():
    slow = observe(scores=NOISE[3] + 1, seed=1).assign(condition="1000")
    result = measure(pd.concat([TRIALS.assign(condition="500"), slow]), net=[GOOD, NOISE[3]])
    assert [(c.condition, c.verdicts[0].peak) for c in result.conditions] == [
        ("500", "a"),
        ("1000", "b"),
    ]
    assert result.conditions[0].rho[0] == measure(net=[GOOD]).layers[0].rho
    assert not measure(TRIALS.assign(condition=""), net=[GOOD]).conditions


def test_reliability_predicts_a_second_group_of_observers():
    trials = observe(participants=80, sets=2)
    first = trials["participant"] <= "simulated-40"
    scores = [trials[group].groupby("image")["correct"].mean() for group in (first, ~first)]
    result = measure(trials[first], net=[GOOD])
    assert result.image_sets == 2
    split_half = result.reliability.split_half.value
    assert split_half == pytest.approx(stats.spearmanr(*scores).statistic, abs=0.05)
    assert result.reliability.ceiling.value == pytest.approx(split_half**0.5)


def test_only_the_papers_measure_finds_agreement_among_guessers():
    guesses = TRIALS.assign(correct=np.random.default_rng(0).random(len(TRIALS)) < 0.77)
    result = measure(guesses, net=[GOOD])
    assert result.paper_inter_subject.value > 0.4
    assert (result.reliability.split_half.value or 0) < 0.2


def test_a_table_of_scores():
    result = measure(pd.DataFrame({"image": IMAGES, "score": EASE})[10:], net=[GOOD, POOR])
    assert (result.images, result.participants, result.verdicts[0].finding) == (190, 0, "drop")
    assert result.layers[0].rho.value == pytest.approx(
        stats.spearmanr(GOOD[10:], EASE[10:]).statistic
    )
    assert "no trials" in result.reliability.ceiling.reason
    assert "same people" in with_notes(result, TRIALS[:0]).notes[0]


@pytest.mark.parametrize(
    ("people", "has_value", "reason"),
    [
        (TRIALS.assign(correct=1.0), False, "every image has the same human score"),
        (TRIALS[TRIALS["image"] < "002"], False, "fewer than 3 images"),
        (TRIALS[TRIALS["image"] < "010"], True, "an interval needs 20 images"),
        (TRIALS.assign(correct=TRIALS["image"] > "002"), True, "all images but 2"),
    ],
)
def test_degenerate_data_says_why(people, has_value, reason):
    result = measure(people, net=[GOOD, POOR])
    rho = result.layers[0].rho
    assert (rho.value is not None, rho.low) == (has_value, None)
    assert reason in rho.reason and reason in result.verdicts[0].sentence


@pytest.mark.filterwarnings("error")
@given(st.integers(0, 2**32 - 1), st.integers(1, 6), st.integers(1, 200), st.floats(0.5, 1))
def test_any_sparse_table_gives_numbers_or_reasons(seed, participants, trials, accuracy):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {
            "participant": rng.integers(participants, size=trials).astype(str),
            "image": rng.choice(IMAGES[:40], trials),
            "correct": rng.random(trials) < accuracy,
            "rt_ms": rng.choice([np.nan, 300, 400], trials),
        }
    )
    for layer in measure(people, net=[np.sign(GOOD), DEAD, FAIR]).layers:
        for name, estimate in layer:
            if isinstance(estimate, Estimate) and name != "lead":
                assert estimate.value is not None or estimate.reason
            if name.startswith("rho") and estimate.low is not None:
                assert -1 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_an_image_with_only_timeouts_needs_no_scores():
    late = TRIALS[:1].assign(image="other", correct=np.nan)
    assert measure(pd.concat([TRIALS, late]), net=[GOOD]) == measure(net=[GOOD])


def test_one_participant_and_no_rt():
    result = measure(observe(participants=1).drop(columns="rt_ms"), net=[GOOD])
    assert result.layers[0].rho.low > 0
    assert "RT" in result.layers[0].rho_rt.reason
    assert "one participant" in result.reliability.ceiling.reason
    assert "share no image" in " ".join(with_notes(result, TRIALS).notes)


def test_what_can_not_be_lined_up_is_an_error():
    with pytest.raises(InputError, match="'other'"):
        measure(TRIALS.assign(image="other"), net=[GOOD])
    with pytest.raises(InputError, match="'net b' are not finite"):
        measure(net=[GOOD, np.where(IS_TARGET, GOOD, np.nan)])


def test_a_small_calibration():
    """The bounds allow for the chance in 100 studies; benchmarks/calibration.py runs more."""
    figures = calibrate(DESIGNS["small"], studies=100, draws=200, seed=1)
    assert 0.93 <= figures["coverage of rho"] <= 0.98
    for name in ("lead", "ceiling", "error_consistency", "people's error consistency"):
        assert figures[f"coverage of {name}"] >= 0.88
    assert figures["coverage of paper_rho"] < 0.8
    assert np.mean([figures[f"{model}: drop claimed"] for model in WITHOUT_DROP]) <= 0.07
    assert figures["plateau: drop claimed"] <= 0.12
    assert figures["drop: drop claimed"] >= 0.3


def width(estimate):
    return estimate.high - estimate.low


def test_the_lead_is_the_difference_from_the_last_layer():
    good, poor, last = measure(net=[GOOD, POOR, FAIR]).layers
    for layer in (good, poor, last):
        assert layer.estimates["lead"].value == pytest.approx(layer.rho.value - last.rho.value)
    assert good.estimates["lead"].low > 0 == width(last.estimates["lead"])


def test_readouts_that_move_a_whole_layer_undo_a_drop_and_noisy_ones_do_not():
    def finding(halves):
        scores = np.array([halves, np.zeros_like(halves)])
        scored = fixed_scores(IMAGES, IS_TARGET, [GOOD, FAIR])
        scored = replace(scored, contrasts=Contrasts(scores, np.full(4, 1 / 16)))
        return measure_agreement(TRIALS, curves_of({"net": "ab"}), scored, 200).verdicts[0].finding

    assert finding(GOOD + np.random.default_rng(0).normal(size=(4, 2, 200))) == "drop"
    assert finding(np.array([[GOOD, NOISE[3]]] * 4)) == "no_drop"


def test_without_refits_there_is_no_interval():
    scored = replace(fixed_scores(IMAGES, IS_TARGET, [GOOD]), contrasts=None)
    result = measure_agreement(TRIALS, curves_of({"net": "a"}), scored, 200)
    assert result.layers[0].rho.low is None and "too few images" in result.verdicts[0].drop.reason


def test_a_family_counts_as_one_image():
    copies = pd.concat(TRIALS.assign(image=TRIALS["image"] + str(copy)) for copy in range(4))
    names = [f"{name}{copy}" for copy in range(4) for name in IMAGES]

    def layer(families):
        scored = fixed_scores(names, np.tile(IS_TARGET, 4), [np.tile(FAIR + 1, 4)], families)
        return measure_agreement(copies, curves_of({"net": "a"}), scored, 500).layers[0]

    alone = width(measure(net=[FAIR + 1]).layers[0].rho)
    assert width(layer(np.tile(np.arange(200), 4)).rho) == pytest.approx(alone, rel=0.2)
    assert width(layer(None).rho) < 0.75 * alone
    assert "20 unrelated images or families" in layer(np.arange(800) % 10).rho.reason


def test_a_condition_with_few_people_is_treated_as_a_study_of_that_size():
    few = observe(participants=3, seed=1)
    trials = pd.concat([TRIALS.assign(condition="a"), few.assign(condition="b")])
    result = with_notes(measure(trials, net=[GOOD]), trials)
    alone = with_notes(measure(few, net=[GOOD]), few)
    assert result.conditions[1].verdicts == alone.verdicts
    assert result.conditions[1].notes == alone.notes[1:] and not result.conditions[0].notes
    assert result.notes[-1].startswith("In the condition 'b', 3 participants say little")
    trials = pd.concat([trials, few.assign(condition="c")])
    [_, note] = with_notes(measure(trials, net=[GOOD]), trials).notes
    assert note.startswith("In the conditions 'b' and 'c', 3 participants")
