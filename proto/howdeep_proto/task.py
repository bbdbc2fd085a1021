"""What people were asked to do with each image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing

DEFAULT_TARGET = "animal"
DISTRACTOR, TARGET = 0, 1
"""Positions in `Task.answers`."""
NO_ANSWER = -1
"""In place of a position: there was no answer, or it is not known."""
OTHER = "other"
"""In naming, an answer that is none of the classes. It is never right."""


@dataclass(frozen=True)
class Task:
    """Tell the target classes from all others or, with no targets, name the class.

    Letter case never matters.
    """

    classes: tuple[str, ...]
    targets: tuple[str, ...]

    @classmethod
    def of(cls, labels: Iterable[str], target: Sequence[str]) -> Self:
        """From the images' classes and `--target`. Naming, if nothing says what the target is."""
        classes = tuple(sorted(set(labels)))
        names = {label.casefold() for label in classes}
        if target or DEFAULT_TARGET in names or len(names) < 2:
            return cls.two_sided(classes, target)
        # Of two spellings of one class, the first stands for both.
        spellings = {label.casefold(): label for label in reversed(classes)}
        return cls(tuple(sorted(spellings.values())), ())

    @classmethod
    def two_sided(cls, labels: Iterable[str], target: Sequence[str]) -> Self:
        """Some classes must be targets, and some left as distractors."""
        classes = tuple(sorted(set(labels)))
        names = target_names(target)
        if unknown := names - {label.casefold() for label in classes}:
            raise InputError(
                f"There is no class {listing(sorted(unknown))}. "
                f"Name the target with --target; the classes are {listing(classes, 20)}."
            )
        targets = tuple(label for label in classes if label.casefold() in names)
        if len(targets) == len(classes):
            raise InputError(
                f"There are only targets ({listing(targets)}). Distractors are needed too: "
                "check --target and any row filters."
            )
        return cls(classes, targets)

    @property
    def answers(self) -> tuple[str, ...]:
        """What people could answer. In arrays, an answer is its position here."""
        return self.named or ("distractor", "target")

    @property
    def named(self) -> tuple[str, ...]:
        """The classes if the task is to name them, and otherwise none."""
        return () if self.targets else self.classes

    def right_answers(self, labels: Iterable[str]) -> Indices:
        """The answer that is right for an image of each of these classes."""
        if self.named:
            positions = self.answers_by_name()
            return np.fromiter((positions[label.casefold()] for label in labels), np.intp)
        targets = {name.casefold() for name in self.targets}
        answers = (TARGET if label.casefold() in targets else DISTRACTOR for label in labels)
        return np.fromiter(answers, np.intp)

    def answers_by_name(self) -> dict[str, int]:
        """An answer goes by its own name and by those of its classes, in lower case."""
        if self.named:
            positions = {label.casefold(): answer for answer, label in enumerate(self.classes)}
            return {OTHER: len(self.classes)} | positions
        names = [*self.answers, *(label.casefold() for label in self.classes)]
        answers = [DISTRACTOR, TARGET, *self.right_answers(self.classes).tolist()]
        return dict(zip(names, answers, strict=True))

    def judge(self, answers: Indices, labels: Iterable[str]) -> NDArray[np.bool_]:
        """Whether each answer is right for an image of that class."""
        return np.equal(answers, self.right_answers(labels))


def target_names(target: Sequence[str]) -> set[str]:
    """The classes that `--target` asks for, in lower case."""
    return {name.casefold() for name in target or [DEFAULT_TARGET]}
