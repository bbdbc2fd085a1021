"""What people did, in numbers. A value is None where `notes` says why it can't be computed."""

from pydantic import BaseModel

Interval = tuple[float, float]


class Performance(BaseModel):
    """Trials are pooled over participants."""

    participants: int
    images: int
    trials: int
    """Timeouts included."""
    timeouts: int
    timeout_rate: float
    accuracy: float | None
    hit_rate: float | None
    false_alarm_rate: float | None
    d_prime: float | None
    """z(hits) - z(false alarms)."""
    criterion: float | None
    """Positive where people lean towards "distractor"."""
    d_prime_2afc: float | None
    """The paper's figure: the two-alternative formula, sqrt(2) z(accuracy)."""
    rt_mean_ms: float | None
    """Of correct responses, like the deviation."""
    rt_sd_ms: float | None
    min_rt_ms: float | None
    """Median over participants of the centre of their first 20 ms bin above chance."""
    without_min_rt: int
    """Participants who have no such bin."""
    intervals: dict[str, Interval]
    """Name of a field above -> its 95% interval over participants, where there is one."""


class Participant(BaseModel):
    participant: str
    trials: int
    timeouts: int
    accuracy: float | None
    d_prime: float | None
    rt_mean_ms: float | None
    min_rt_ms: float | None


class Pair(BaseModel):
    """By Tukey's HSD, or with repeated measures by a t-test with Bonferroni's correction."""

    first: str
    second: str
    difference: float
    """Mean accuracy in the first condition less that in the second."""
    interval: Interval
    p: float


class Anova(BaseModel):
    """On each participant's accuracy in each condition."""

    repeated_measures: bool = False
    """Some people did several conditions. The degrees of freedom are then corrected."""
    f: float
    df_between: int | float
    df_within: int | float
    p: float
    pairs: list[Pair]


class RtHistogram(BaseModel):
    edges_ms: list[float]
    correct: list[int]
    wrong: list[int]
    beyond: int
    """Responses after the last edge."""


class Behavior(Performance):
    by_participant: list[Participant]
    by_condition: dict[str, Performance]
    """Empty unless there are several conditions."""
    anova: Anova | None
    notes: list[str]
    go_no_go: bool = False
    classes_named: int = 0
    """How many classes people chose among; 0 for targets against distractors."""
    collapsed: bool = False
    """People named one of many classes, and that was read as target or distractor."""
