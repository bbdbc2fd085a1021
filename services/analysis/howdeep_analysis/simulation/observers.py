"""Simulated observers who decide from one layer's scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.ranks import Array, divide
from howdeep_analysis.readout.many_classes import rivals_of
from howdeep_proto.options.observers import Observers
from howdeep_proto.task import NO_ANSWER, TARGET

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
    """A row per trial: participant, image, choice, correct and rt_ms (both NaN for a timeout).

    `scores` is per image, positive where the layer's readout is right, or the (images, rivals)
    margins. `shown` holds the indices of the images that each participant sees.
    """
    people, margins = len(shown), np.reshape(scores, (len(images), -1))
    person, image = np.repeat(np.arange(people), [*map(len, shown)]), np.concatenate(shown)
    decide = _take_a_side if margins.shape[1] == 1 else _name_a_class
    said, evidence = decide(answers, margins, person, image, observers, rng)
    lapsed = rng.random(len(image)) < observers.lapses
    guesses = ((1 - rng.random(len(image))) * (margins.shape[1] + 1)).astype(int)
    said = np.where(lapsed, guesses.clip(max=margins.shape[1]), said)

    pace = rng.normal(0, _PACE_SPREAD, people)[person] - _SPEED_UP * evidence * ~lapsed
    rt_ms = _FASTEST_MS + _TYPICAL_EXTRA_MS * rng.lognormal(pace, _RT_NOISE)
    in_time = rt_ms <= np.quantile(rt_ms, 1 - observers.timeouts)

    names = [f"{SIMULATED}{number:0{len(str(people))}}" for number in range(1, people + 1)]
    return pd.DataFrame(
        {
            "participant": pd.Index(names)[person],
            "image": pd.Index(images)[image],
            "choice": np.where(in_time, said, NO_ANSWER),
            "correct": np.where(in_time, said == answers[image], np.nan),
            "rt_ms": np.where(in_time, np.rint(rt_ms), np.nan),
        }
    )


def _take_a_side(
    answers: Array,
    margins: Array,
    person: Array,
    image: Array,
    observers: Observers,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Each trial's answer, and how clear it was."""
    decisions = margins[:, 0] * np.where(answers == TARGET, 1, -1)
    decisions = divide(decisions, np.std(decisions))
    decisions += rng.normal(0, observers.image_noise, len(answers))
    noise = observers.noise * rng.lognormal(0, observers.skill_spread, person.max() + 1)
    bias = rng.normal(observers.bias, observers.bias_spread, len(noise))
    evidence = rng.normal(decisions[image] + bias[person], noise[person])
    return (evidence > 0).astype(int), np.abs(evidence)


def _name_a_class(
    answers: Array,
    margins: Array,
    person: Array,
    image: Array,
    observers: Observers,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The class with the most evidence, and its lead. Each class has its own noise and bias."""
    decisions = class_decisions(answers, margins)
    decisions += rng.normal(0, observers.image_noise, decisions.shape)
    noise = observers.noise * rng.lognormal(0, observers.skill_spread, person.max() + 1)
    bias = rng.normal(0, observers.bias_spread, (len(noise), decisions.shape[1]))
    evidence = rng.normal(decisions[image] + bias[person], noise[person, None])
    second, first = np.partition(evidence, -2, axis=1)[:, -2:].T
    return evidence.argmax(axis=1), first - second


def class_decisions(answers: Array, margins: Array) -> Array:
    """(images, classes) decision values with these margins, and a standard deviation of 1."""
    decisions = np.zeros((len(answers), margins.shape[1] + 1))
    np.put_along_axis(decisions, rivals_of(answers, decisions.shape[1]), -margins, axis=1)
    decisions -= decisions.mean(axis=1, keepdims=True)
    return divide(decisions, decisions.std())
