"""What is measured of people, trial by trial."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.results import Question
from howdeep_proto.arrays import Doubles, Flags


@dataclass(frozen=True)
class Measure:
    """An image's value is the mean over its trials."""

    name: str
    values: Doubles
    """Per trial; NaN where it has none."""
    lower_is_easier: bool = False

    @property
    def ease(self) -> "Measure":
        """Turned so that a layer which agrees with people has a positive rho."""
        return Measure(self.name, -self.values) if self.lower_is_easier else self


def asked_for(people: pd.DataFrame, question: Question) -> Measure:
    if question.measure == "accuracy":
        return human_score(people)
    if question.measure == "rt":
        return correct_rt(people)
    values = people["measure"].to_numpy(np.float64)
    # Whole numbers add up exactly, so equal means stay tied in any order of the trials.
    largest = np.nanmax(np.abs(values), initial=0) or 1
    whole = np.rint(values * 10 ** (9 - np.ceil(np.log10(largest))))
    return Measure(f"mean {question.measure!r}", whole, question.lower_is_easier)


def counted(people: pd.DataFrame, question: Question) -> pd.DataFrame:
    """The rows that were judged right or wrong, or that have the measure."""
    is_judged = ~np.isnan(human_score(people).values)
    return people[is_judged | ~np.isnan(asked_for(people, question).values)]


def human_score(people: pd.DataFrame) -> Measure:
    """Whether each trial was correct, or in a table of scores, each image's score."""
    column = "correct" if "participant" in people else "score"
    return Measure("human score", people[column].to_numpy(np.float64))


def target_answers(trials: pd.DataFrame, shows_target: Flags) -> Measure:
    correct = trials["correct"].to_numpy(np.float64)
    return Measure("share of target answers", np.where(shows_target, correct, 1 - correct))


def correct_rt(people: pd.DataFrame) -> Measure:
    correct, rt_ms = people.reindex(columns=["correct", "rt_ms"]).to_numpy(np.float64).T
    # Whole microseconds add up exactly, in any order.
    microseconds = np.where(correct == 1, np.rint(rt_ms * 1000), np.nan)
    return Measure("mean RT", microseconds, lower_is_easier=True)
