"""Other measures, partial correlations and shifts in depth, on made-up studies."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.harness.simulated import fixed_scores
from howdeep_analysis.agreement.correlations import AlignedScores
from howdeep_analysis.agreement.groups import GroupedScores, split_trials
from howdeep_analysis.agreement.results import Question
from howdeep_analysis.agreement.summary import measure_agreement
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.report.verdicts import with_sentences
from howdeep_analysis.simulation.observers import simulate_trials
from howdeep_proto.options.observers import Observers
from tests.analysis.agreement.test_agreement import (
    EASE,
    FAIR,
    GOOD,
    IMAGES,
    IS_TARGET,
    NOISE,
    POOR,
    TRIALS,
    curves_of,
)

RT = Question(measure="rt", lower_is_easier=True)
PARTIAL = Question(controls=("it",))
HUMAN = TRIALS.groupby("image")["correct"].mean().to_numpy()
NO_COVARIATES = np.zeros((0, len(IMAGES)))


def ask(question, layers, trials=TRIALS, rows=(), covariates=NO_COVARIATES):
    scored = fixed_scores(IMAGES, IS_TARGET, layers).controlling_for([*rows], np.array(covariates))
    curves = curves_of({"net": layers})
    return with_sentences(measure_agreement(trials, curves, scored, 400, 0, question))


def partial_spearman(*columns):
    """Of the first two, by the inverse of the correlation matrix."""
    precision = np.linalg.inv(stats.spearmanr(np.column_stack(columns)).statistic)
    return -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])


def width(estimate):
    return estimate.high - estimate.low


def test_faster_is_easier_even_where_only_one_class_has_rts():
    shows_target = TRIALS["image"].isin(np.array(IMAGES)[IS_TARGET])
    trials = TRIALS.assign(rt_ms=TRIALS["rt_ms"].where(shows_target))
    result = ask(RT, [GOOD], trials)
    rt = trials[trials["correct"] == 1].groupby("image")["rt_ms"].mean().reindex(IMAGES)
    expected = -stats.spearmanr(GOOD, rt, nan_policy="omit").statistic
    assert result.layers[0].rho.value == pytest.approx(expected)
    assert result.verdicts[0].sentence.startswith("net agrees with people's speed at a")
    assert result.layers[0].estimates["rho_distractors"].value is None
    assert result.layers[0].estimates["paper_rho"].value is None
    assert result.reliability.ceiling.value != ask(Question(), [GOOD]).reliability.ceiling.value


def test_ratings_tie_whatever_the_order_of_the_trials():
    tenths = np.random.default_rng(0).integers(1, 4, len(TRIALS))
    rated = TRIALS.assign(measure=tenths / 10).sample(frac=1, random_state=0)
    exact = pd.Series(tenths).groupby(TRIALS["image"]).sum()
    rho = ask(Question(measure="effort", lower_is_easier=True), [GOOD], rated).layers[0].rho
    assert rho.value == pytest.approx(-stats.spearmanr(GOOD, exact).statistic)


def test_a_partial_rho_is_the_textbooks_and_a_controlled_layer_has_none():
    covariates = [NOISE[3].round(), 2 * NOISE[3].round()]
    result = ask(PARTIAL, [GOOD, POOR, FAIR], rows=[2], covariates=covariates)
    good, _, fair = result.layers
    assert good.rho.value == pytest.approx(partial_spearman(GOOD, HUMAN, FAIR, covariates[0]))
    plain = stats.spearmanr(GOOD, HUMAN).statistic
    assert good.estimates["rho_uncontrolled"].value == pytest.approx(plain)
    assert (fair.rho.value, fair.rho.reason) == (None, "the layer is controlled for")
    [verdict] = result.verdicts
    assert verdict.has_peak and "beyond it at a (partial rho" in verdict.sentence
    assert verdict.sentence.endswith("the last layer, c, is controlled for.")


def test_controlling_for_the_cause_leaves_no_agreement_and_lowers_the_ceiling():
    result, plain = ask(PARTIAL, [GOOD, FAIR], covariates=[EASE]), ask(Question(), [GOOD])
    assert result.verdicts[0].finding == "no_agreement"
    assert result.reliability.ceiling.value < plain.reliability.ceiling.value - 0.05
    circular = ask(PARTIAL, [GOOD], covariates=[HUMAN]).layers[0].rho
    assert circular.reason == "the controls explain all of the human score"


def test_resampled_residuals_vary_as_a_bootstrap_that_ranks_and_fits_again():
    scores = pd.DataFrame({"image": IMAGES, "score": HUMAN})
    rho = ask(PARTIAL, [GOOD], scores, covariates=[FAIR]).layers[0].rho
    picks = np.random.default_rng(0).integers(200, size=(400, 200))
    spread = np.std([partial_spearman(GOOD[it], HUMAN[it], FAIR[it]) for it in picks])
    assert width(rho) == pytest.approx(2 * 1.96 * spread, rel=0.15)


def test_a_control_layers_own_readouts_widen_the_interval():
    def interval(wobble):
        refits = np.tile(np.array([GOOD, FAIR])[:, None, None], (1, 4, 2, 1))
        refits[1, :, 0] += wobble * EASE
        scored = fixed_scores(IMAGES, IS_TARGET, [GOOD, FAIR])
        scored = replace(scored, contrasts=Contrasts(refits, np.full(4, 1 / 16)))
        scored = scored.controlling_for([1], NO_COVARIATES)
        return AlignedScores(TRIALS, scored, 200, 0, PARTIAL).rho().estimates[0]

    assert width(interval(5)) > 1.5 * width(interval(0))


EARLY, LATE = NOISE[0] + 0.5 * EASE, NOISE[1] + 0.5 * EASE
LAYERS = [EARLY, EARLY + LATE, LATE]


def condition(name, ease, seed, **observers):
    shown, rng = [np.arange(200)] * 12, np.random.default_rng(seed)
    trials = simulate_trials(IMAGES, IS_TARGET, ease + 1, shown, Observers(**observers), rng)
    return trials.assign(condition=name)


def test_a_deeper_condition_is_found_and_a_noisier_one_is_not():
    parts = [
        condition("500 ms", EARLY + 0.3 * LATE, 0),
        condition("1000 ms", EARLY + 0.3 * LATE, 1, noise=2, bias=0.5),
        condition("2000 ms", 0.3 * EARLY + LATE, 2),
    ]
    result = ask(Question(by="condition"), LAYERS, pd.concat(parts))
    [found] = result.depth_shifts
    assert [(it.group, it.against, it.is_evident) for it in found.shifts] == [
        ("1000 ms", "500 ms", False),
        ("2000 ms", "500 ms", True),
        ("2000 ms", "1000 ms", True),
    ]
    assert "deeper for condition '2000 ms' than for condition '500 ms' (by 0." in found.sentence

    def within_class(values):
        return values - pd.Series(values).groupby(IS_TARGET).transform("mean")

    human = within_class(parts[0].groupby("image")["correct"].mean().to_numpy())
    weights = [np.corrcoef(within_class(stats.rankdata(it)), human)[0, 1] for it in LAYERS]
    assert found.centres[0].value == pytest.approx(np.average([0, 1, 2], weights=weights))


def test_a_group_that_guesses_has_no_centre():
    trials = pd.concat([condition("a", EARLY, 0), condition("b", EARLY, 1, lapses=0.999)])
    [found] = ask(Question(by="condition"), LAYERS, trials).depth_shifts
    assert not found.shifts
    assert "can be tested: for condition 'b', the layers, taken together, show no" in found.sentence


def test_the_one_participant_who_differs_is_named():
    others, odd = condition("", EARLY, 0, noise=0.4), condition("", LATE, 1, noise=0.4)
    trials = pd.concat([others, odd[:200].assign(participant="odd")]).dropna(subset="correct")
    trials, names = split_trials(trials, "participant")
    scored = fixed_scores(IMAGES, IS_TARGET, LAYERS)
    grouped = GroupedScores(trials, scored, 400, 0, Question(by="participant"))
    [found] = grouped.shifts(curves_of({"net": LAYERS}), names)
    assert [it.group for it in found.shifts if it.is_evident] == ["odd"]


def test_an_rt_split_is_within_participants_and_keeps_images_that_are_in_both_halves():
    trials = pd.DataFrame(
        {
            "participant": [*"aaaabbbb"],
            "image": [*"wxyzwxyz"],
            "rt_ms": [300, 310, 320, 330, 900, 920, 910, 930],
        }
    )
    split, names = split_trials(trials, "rt")
    assert names == ["fast", "slow"]
    assert split.set_index("rt_ms")["by"].to_dict() == {
        310: "fast",
        320: "slow",
        920: "slow",
        910: "fast",
    }
