"""Simulated observers who decide from one layer's scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from howdeep_analysis.ranks import Array, divide
from howdeep_proto.observer_options import Observers

# RT is a floor plus a skewed part that shrinks as the evidence grows.
_FASTEST_MS, _TYPICAL_EXTRA_MS = 250, 220
_SPEED_UP, _RT_NOISE, _PACE_SPREAD = 0.3, 0.3, 0.15


def everyone_sees_all(participants: int, images: int) -> Array:
    return np.tile(np.arange(images), (participants, 1))


def simulate_trials(
    images: Sequence[str],
    is_target: Array,
    scores: Array,
    shown: Array,
    observers: Observers,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """A row per trial: participant, image, target, correct and rt_ms (NaN for a timeout).

    `scores` is per image, positive where the layer's readout is right. `shown` is (participants,
    trials) image indices.
    """
    side = np.where(is_target, 1, -1)
    decisions = divide(scores * side, np.std(scores * side))
    decisions += rng.normal(0, observers.image_noise, len(images))

    each = len(shown), 1
    noise = observers.noise * rng.lognormal(0, observers.skill_spread, each)
    bias = rng.normal(observers.bias, observers.bias_spread, each)
    evidence = decisions[shown] + bias + noise * rng.normal(size=shown.shape)
    lapsed = rng.random(shown.shape) < observers.lapses
    said_target = np.where(lapsed, rng.random(shown.shape) < 0.5, evidence > 0)

    pace = rng.normal(0, _PACE_SPREAD, each) - _SPEED_UP * np.abs(evidence) * ~lapsed
    rt_ms = _FASTEST_MS + _TYPICAL_EXTRA_MS * rng.lognormal(pace, _RT_NOISE)
    in_time = rt_ms <= np.quantile(rt_ms, 1 - observers.timeouts)

    width = len(str(len(shown)))
    names = pd.Index([f"simulated-{number:0{width}}" for number in range(1, len(shown) + 1)])
    return pd.DataFrame(
        {
            "participant": names.repeat(shown.shape[1]),
            "image": pd.Index(images)[shown.ravel()],
            "target": is_target[shown].ravel(),
            "correct": np.where(in_time, said_target == is_target[shown], np.nan).ravel(),
            "rt_ms": np.where(in_time, np.rint(rt_ms), np.nan).ravel(),
        }
    )
