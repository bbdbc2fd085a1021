"""Simulated observers who decide from one layer's scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.ranks import Array, divide
from howdeep_proto.options.observers import Observers
from howdeep_proto.task import TARGET

SIMULATED = "simulated-"
"""Starts every participant's id, so that no file or report passes for real data."""

# RT is a floor plus a skewed part that shrinks as the evidence grows.
_FASTEST_MS, _TYPICAL_EXTRA_MS = 250, 220
_SPEED_UP, _RT_NOISE, _PACE_SPREAD = 0.3, 0.3, 0.15


def deal_images(
    answers: Array, participants: int, sets: int, rng: np.random.Generator
) -> list[Array]:
    """What each participant sees: one of `sets` disjoint sets, as balanced as the images allow."""
    shuffled = rng.permutation(len(answers))
    by_class = shuffled[np.argsort(answers[shuffled], kind="stable")]
    return [np.sort(by_class[person % sets :: sets]) for person in range(participants)]


def simulate_trials(
    images: Sequence[str],
    answers: Array,
    scores: Array,
    shown: Sequence[Array],
    observers: Observers,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A row per trial: participant, image, correct and rt_ms (both NaN for a timeout).

    `scores` is per image, positive where the layer's readout is right. `shown` holds the indices
    of the images that each participant sees.
    """
    shows_target = answers == TARGET
    side = np.where(shows_target, 1, -1)
    decisions = divide(scores * side, np.std(scores * side))
    decisions += rng.normal(0, observers.image_noise, len(images))

    people = len(shown)
    person, image = np.repeat(np.arange(people), [*map(len, shown)]), np.concatenate(shown)
    noise = observers.noise * rng.lognormal(0, observers.skill_spread, people)
    bias = rng.normal(observers.bias, observers.bias_spread, people)
    evidence = rng.normal(decisions[image] + bias[person], noise[person])
    lapsed = rng.random(len(image)) < observers.lapses
    said_target = np.where(lapsed, rng.random(len(image)) < 0.5, evidence > 0)

    pace = rng.normal(0, _PACE_SPREAD, people)[person] - _SPEED_UP * np.abs(evidence) * ~lapsed
    rt_ms = _FASTEST_MS + _TYPICAL_EXTRA_MS * rng.lognormal(pace, _RT_NOISE)
    in_time = rt_ms <= np.quantile(rt_ms, 1 - observers.timeouts)

    names = [f"{SIMULATED}{number:0{len(str(people))}}" for number in range(1, people + 1)]
    return pd.DataFrame(
        {
            "participant": pd.Index(names)[person],
            "image": pd.Index(images)[image],
            "correct": np.where(in_time, said_target == shows_target[image], np.nan),
            "rt_ms": np.where(in_time, np.rint(rt_ms), np.nan),
        }
    )
