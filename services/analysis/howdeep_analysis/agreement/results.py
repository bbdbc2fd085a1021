"""What `measure_agreement` finds. docs/agreement.md explains each quantity."""

import math
from collections.abc import Callable, Iterable
from typing import Literal, Self

from pydantic import ConfigDict, FiniteFloat

from howdeep_proto.message import Message

Finding = Literal["drop", "no_drop", "peak_at_last", "one_layer", "no_agreement", "undefined"]


class Question(Message):
    """What `rho` is, and how the trials are split."""

    measure: str = "accuracy"
    """Or `rt`, or a column of the trials."""
    lower_is_easier: bool = False
    controls: tuple[str, ...] = ()
    """What is held constant, by name. With any, rho is a partial correlation."""
    by: str | None = None

    @property
    def is_plain(self) -> bool:
        """Whether rho is the paper's."""
        return self.measure == "accuracy" and not self.controls

    @property
    def column(self) -> str:
        """Where images.csv has each image's mean of the measure."""
        return {"accuracy": "human_score", "rt": "rt_ms"}.get(self.measure, "measure")


class Curve(Message):
    """Names one row of model scores."""

    model: str
    layer: str
    depth: float
    """Orders a model's layers; the deepest is its last layer."""
    control: bool = False
    """A control gets intervals, but no verdict, and is compared with no model."""


class Estimate(Message):
    """A value with its 95% interval. What can't be computed is None, and `reason` says why."""

    value: FiniteFloat | None = None
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None
    reason: str | None = None

    @classmethod
    def of(cls, numbers: Iterable[float]) -> Self:
        value, low, high = numbers
        return cls(value=value, low=low, high=high)

    def negated(self) -> Self:
        """Of a difference with an interval: the same the other way round."""
        assert self.value is not None and self.low is not None and self.high is not None
        return self.of([-self.value, -self.high, -self.low])

    def transformed(self, rising: Callable[[float], float]) -> Self:
        known = self.model_dump(include={"value", "low", "high"}, exclude_none=True)
        return self.model_copy(update={name: rising(number) for name, number in known.items()})


class LayerAgreement(Curve):
    """Further fields are the other measures of agreement, named as their columns are."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Estimate]

    rho: Estimate
    """Spearman's rho between model scores and people, as `Agreement.question` defines it."""
    p_peak: FiniteFloat | None
    """The share of draws in which it is its model's best layer. None for controls."""

    @property
    def estimates(self) -> dict[str, Estimate]:
        return {"rho": self.rho, **self.__pydantic_extra__}


class Verdict(Message):
    """Where one model agrees best with people."""

    model: str
    finding: Finding
    """Only `drop` claims that agreement falls between the peak and the last layer."""
    sentence: str = ""
    peak: str | None = None
    """The layer with the largest rho, which is all that the paper's way reports."""
    last: str
    last_is_controlled: bool = False
    tied: tuple[str, ...] = ()
    """The layers that may be the best one, the peak among them, from shallow to deep."""
    drop: Estimate
    """Rho at the peak minus rho at the last layer. The interval allows for picking the peak."""

    @property
    def has_peak(self) -> bool:
        """Whether the tables mark one."""
        is_controlled = self.finding == "undefined" and self.last_is_controlled
        return is_controlled or self.finding not in ("no_agreement", "undefined")


class Comparison(Message):
    """The peaks of two models, on the same draws."""

    first: str
    second: str
    difference: Estimate
    """First minus second. The interval allows for picking both peaks."""
    sentence: str = ""


class Reliability(Message):
    """How well people agree with each other."""

    split_half: Estimate
    """Rho between disjoint halves of the participants, with the Spearman-Brown correction."""
    ceiling: Estimate
    """Its square root: about the largest rho that any model can expect."""

    @classmethod
    def of_halves(cls, halves: Estimate) -> Self:
        whole = halves.transformed(lambda rho: 2 * max(rho, 0) / (1 + max(rho, 0)))
        return cls(split_half=whole, ceiling=whole.transformed(math.sqrt))

    @classmethod
    def unknown(cls, reason: str) -> Self:
        return cls(split_half=Estimate(reason=reason), ceiling=Estimate(reason=reason))


class ConditionAgreement(Message):
    """Agreement on the trials of one condition, or of one group."""

    condition: str
    participants: int
    lone_participants: int = 0
    images: int
    reliability: Reliability
    rho: tuple[Estimate, ...]
    """In the order of `Agreement.layers`."""
    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...] = ()


class Shift(Message):
    group: str
    against: str | None
    """None stands for the mean of all groups that have a centre."""
    difference: Estimate
    """Of their centres; positive if `group` lies deeper. A model's intervals hold together."""

    @property
    def is_evident(self) -> bool:
        return (self.difference.low or 0) > 0 or (self.difference.high or 0) < 0


class DepthShifts(Message):
    """Whether one model's agreement lies deeper in some groups than in others."""

    model: str
    centres: tuple[Estimate, ...]
    """Per group: the layers' mean depth, weighted by their agreement."""
    shifts: tuple[Shift, ...]
    sentence: str = ""


class Agreement(Message):
    question: Question = Question()
    images: int
    """Those with a human score."""
    participants: int
    """0 for a table of scores."""
    image_sets: int
    """Groups of participants that share no image."""
    lone_participants: int = 0
    """Those who share no image with anyone."""
    draws: int
    seed: int
    layers: tuple[LayerAgreement, ...]
    """In the order of the curves given."""
    verdicts: tuple[Verdict, ...]
    """One for each model that is no control, in the order given."""
    comparisons: tuple[Comparison, ...]
    reliability: Reliability
    human_error_consistency: Estimate
    """Cohen's kappa between two participants' errors, averaged."""
    paper_inter_subject: Estimate
    """The paper's way: rho between pairs of bootstrap runs. They share people, so it is high."""
    conditions: tuple[ConditionAgreement, ...]
    """Empty unless the trials have two or more."""
    groups: tuple[ConditionAgreement, ...] = ()
    """Those of `question.by`."""
    depth_shifts: tuple[DepthShifts, ...] = ()
    """With groups, one for each verdict."""
    notes: tuple[str, ...] = ()
    """What a reader must know about these intervals, as sentences."""
