"""Finds the trials where a file has a row per screen or event. It knows no software."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from howdeep_analysis.trials.cells import is_filled
from howdeep_analysis.trials.sheet import Mask, Texts, each
from howdeep_proto.arrays import Indices

_MASK = re.compile(r"(?<![a-z])mask(?!ed)", re.IGNORECASE)
_MOST_TRIALS = 0.75


class Screens(NamedTuple):
    """A value per row."""

    image: Texts  # "" where there is none.
    kind: Indices
    trial: Indices  # Counts from 0; -1 before a participant's first image.
    again: Mask  # Per trial: whether the participant's trial before had the same image.
    response: Texts
    responded: Mask
    judged: Mask
    right: Mask


class Found(NamedTuple):
    """A value per trial."""

    image_row: Indices
    outcome_row: Indices
    late_row: Indices  # -1, or a response that came after the screen that was waiting for it.
    asks: Mask  # False for an image on a kind of screen that never leads to an answer.


def find_masks(images: Texts, responded: Mask) -> Mask:
    """Rows of a picture that comes once with every trial. A response there is to the image before.

    Pictures that are called masks count as one, since they are often drawn from a pool.
    """
    masks = np.zeros(len(images), bool)
    rows = np.flatnonzero(images != "")
    names, answered = each(lambda n: "" if _MASK.search(n) else n, images[rows]), responded[rows]
    counts = Counter(names)
    frequent = {name for name, count in counts.items() if count > max(2, len(rows) / 5)}
    others = [count for name, count in counts.items() if name not in frequent]
    for name in frequent | ({""} if counts[""] > 2 else set()):
        here = names == name
        alternates = counts[name] >= _MOST_TRIALS * sum(others) and not (here[1:] & here[:-1]).any()
        answers_twice = (here & answered)[1:] & answered[:-1]
        if len(others) > 2 and (name == "" or alternates) and not answers_twice.any():
            masks[rows[here]] = True
    return masks


def number_trials(
    people: Texts, images: Texts, numbers: Texts, kinds: Indices, kinds_recur: bool
) -> tuple[Indices, Mask]:
    """A trial starts with its image, and lasts until the image or the trial's number changes.

    Unless `kinds_recur`, the same image on a kind of screen that it has been on starts a new one.
    """
    trials, again, person, current, seen = [], list[bool](), "", None, set[int]()
    for who, image, number, kind in zip(people, images, numbers, kinds.tolist(), strict=True):
        if who != person and is_filled(who):
            person, current = who, None
        if image and ((image, number) != current or (kind in seen and not kinds_recur)):
            again.append((image, number) == current)
            current, seen = (image, number), set()
        seen.add(kind)
        trials.append(len(again) - 1 if current else -1)
    return np.array(trials, np.intp), np.array(again, bool)


def find_trials(screens: Screens, wanted: Mask, not_dropped: Mask) -> Found:
    """Each trial's outcome is on the first of its screens of a kind that takes answers."""
    image, kind, trial, _, _, responded, judged, right = screens

    def first(chosen: Mask, otherwise: Indices, step: int = -1) -> Indices:
        """Each trial's first chosen row; its last if `step` is 1."""
        rows, found = np.flatnonzero(chosen & (trial >= 0))[::step], otherwise.copy()
        found[trial[rows]] = rows
        return found

    none = np.full(trial.max() + 1, -1)
    # Marks tell an answer from "any key to go on", unless only the odd attention check has one.
    has_marks = (judged & (image != "")).any() or (first(judged, none) >= 0).mean() >= 0.5
    answers = responded & (judged if has_marks else trial >= 0)
    start = first(image != "", none)
    waiting = first(np.isin(kind, kind[answers]), none)
    waiting = first(np.isin(kind, kind[answers & wanted]), waiting)
    regular = np.where(waiting < 0, start, waiting)

    on_screen = kind == kind[regular][trial]
    outcome = first(on_screen & responded, first(on_screen & judged, regular, step=1))
    late = np.where(responded[outcome], -1, first(answers & not_dropped & ~on_screen, none))
    image_row = np.where(image[outcome] != "", outcome, start)
    asks = np.isin(kind[image_row], kind[image_row[(waiting >= 0) | right[outcome]]])
    return Found(image_row, outcome, late, asks | ~asks.any())
