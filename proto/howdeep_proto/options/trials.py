"""How to read trial files. Every value is compared as text; none is evaluated."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from howdeep_proto.message import Message, Names


def _as_several(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(f"{name}={text}" for name, text in value.items())
    return (value,) if isinstance(value, str) else value


def _check_pairs(pairs: tuple[str, ...]) -> tuple[str, ...]:
    for pair in pairs:
        if not pair.partition("=")[0].strip() or "=" not in pair:
            raise ValueError(f"{pair!r} must have the form NAME=VALUE")
    return pairs


Filters = Annotated[
    tuple[str, ...],
    BeforeValidator(_as_several),
    AfterValidator(_check_pairs),
    Field(max_length=100),
]
Milliseconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class TrialOptions(Message):
    target: Names = ()
    """The target classes, comma-separated; the others are distractors. By default `animal`, and
    where there is no such class, the task is to name the class."""

    participant_column: str | None = None
    """Column with the participant's id. Usual names of all columns are recognised."""
    image_column: str | None = None
    """Column with the image: a name, path, URL or HTML."""
    correct_column: str | None = None
    """Column that says whether the response was right. `none` ignores a column."""
    response_column: str | None = None
    """Column with the response or key."""
    answer_column: str | None = None
    """Column with the response that would have been right."""
    rt_column: str | None = None
    """Column with the reaction time."""
    timeout_column: str | None = None
    """Column that marks timeouts."""
    label_column: str | None = None
    """Column with the image's class."""
    condition_column: str | None = None
    """Column with a condition to compare, such as the deadline."""
    score_column: str | None = None
    """Column with each image's human score, in a table that has one row per image."""
    group_column: str | None = None
    """Column with the source that an image comes from, such as its object or scene."""
    participant_from: Literal["column", "file", "prefix", "folder"] | None = None
    """Take ids from a column, the file's name, that name up to its first `_`, or its folder."""
    sheet: str | None = None
    """The workbook's sheet or the database's table, where several hold trials."""

    keep: Filters = ()
    """Keep only rows with COLUMN=VALUE[,VALUE]; `*` stands for any text. May be repeated."""
    drop: Filters = ()
    """Drop rows with COLUMN=VALUE[,VALUE]. May be repeated."""
    practice: Literal["drop", "known", "keep"] = "drop"
    """Rows that are marked as practice. `drop` stops at an unusual mark; `known` drops the rows
    with a usual one and counts the rest."""
    unfinished: Literal["drop", "keep"] = "drop"
    """psiTurk sessions that were not finished or were run in debug mode."""
    unmatched: Literal["error", "drop"] = "error"
    """Trials whose image is not in the image folder, and judged responses that have no image."""
    repeats: Literal["auto", "keep", "first"] = "auto"
    """Count every showing of an image to one participant in one condition, or the first. `auto`
    counts all, but stops if only a few people saw images again in another file."""
    consecutive_rows: Literal["error", "one-trial", "trials"] = "error"
    """What consecutive rows with one image are, where only some of them have a response."""
    late_responses: Literal["error", "count", "ignore"] = "error"
    """Responses that came after the screen that waited for them."""

    responses: Annotated[Names, BeforeValidator(_as_several), AfterValidator(_check_pairs)] = ()
    """The class that each response stands for, as in `s=animal,l=non-animal`."""
    no_response: Names = ()
    """Codes in the response column that mean no response; `none` says that there are none."""
    deadline_ms: Annotated[Milliseconds, Field(ge=10)] | None = None
    """A reaction time of this many ms or more means no response."""
    two_way: bool = False
    """People answered only target or distractor, though the images have more classes."""
    task: Literal["auto", "choice", "go-no-go"] = "auto"
    """No response is a timeout in a choice task and an answer in a go/no-go task."""
    timeouts: Literal["drop", "wrong", "half"] = "drop"
    """Leave timeouts out of the scores, or count them as wrong or as half right."""
    rt_unit: Literal["auto", "ms", "s"] = "auto"
    """Unit of the reaction times in the files."""

    min_accuracy: float | None = Field(default=None, ge=0, le=1)
    """Exclude participants whose accuracy (0 to 1) is lower."""
    min_rt: Milliseconds | None = None
    """Exclude responses faster than this many ms; in a go/no-go task, only their RTs."""
    max_rt: Milliseconds | None = None
    """Exclude responses slower than this many ms; in a go/no-go task, only their RTs."""

    @property
    def measure_column(self) -> str | None:
        """Only an analysis has one."""
        return None

    @model_validator(mode="after")
    def _check_rt_range(self) -> Self:
        if any(0 < (limit or 0) < 10 for limit in (self.min_rt, self.max_rt)):
            raise ValueError(
                "--min-rt and --max-rt are in ms, so a value under 10 looks like seconds"
            )
        if self.max_rt is not None and self.max_rt <= (self.min_rt or 0):
            raise ValueError("--max-rt must be above --min-rt and above 0")
        return self
