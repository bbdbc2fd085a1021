import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from howdeep_analysis.simulation.observers import deal_images, simulate_trials
from howdeep_proto.options.observers import Observers

IS_TARGET = np.arange(400) % 2 == 0
ALIKE = {"image_noise": 0, "skill_spread": 0, "bias_spread": 0, "lapses": 0, "timeouts": 0}


def observe(scores=None, **changes):
    """100 observers who are alike. By default all decision values are 1 or -1."""
    scores = np.ones(400) if scores is None else scores
    shown, rng = [np.arange(400)] * 100, np.random.default_rng(0)
    return simulate_trials(range(400), IS_TARGET, scores, shown, Observers(**ALIKE | changes), rng)


@pytest.mark.parametrize(
    ("changes", "hits", "rejections"),
    [
        ({"noise": 2}, norm.cdf(0.5), norm.cdf(0.5)),
        ({"bias": 0.5}, norm.cdf(1.5), norm.cdf(0.5)),
        ({"noise": 0, "lapses": 0.2}, 0.9, 0.9),
    ],
)
def test_accuracy_follows_detection_theory(changes, hits, rejections):
    trials = observe(**changes)
    rates = trials.groupby(IS_TARGET[trials["image"]])["correct"].mean()
    assert rates.tolist() == pytest.approx([rejections, hits], abs=0.01)


def test_timeouts_are_the_slowest_and_hard_images_are_slow():
    scores = np.linspace(0, 3, 400)
    patient, hurried = observe(scores), observe(scores, timeouts=0.1)
    late = hurried["correct"].isna()
    assert late.mean() == pytest.approx(0.1) and hurried["rt_ms"].isna().equals(late)
    assert patient["rt_ms"][late].min() >= hurried["rt_ms"].max()
    assert patient["rt_ms"].corr(patient["image"]) < -0.1


@given(st.lists(st.booleans(), min_size=5, max_size=40), st.integers(1, 5))
def test_sets_are_disjoint_and_balanced(is_target, sets):
    is_target = np.array(is_target)
    shown = deal_images(is_target, sets, sets, np.random.default_rng(0))
    assert sorted(np.concatenate(shown)) == list(range(len(is_target)))
    assert np.ptp([is_target[images].sum() for images in shown]) <= 1
