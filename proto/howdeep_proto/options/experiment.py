"""How stimuli are made and how the task runs. The defaults are the paper's, where it has any."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, HttpUrl, field_validator, model_validator

from howdeep_proto.message import Message, Names, Seed

STUDY_APPLICATION_ID = int.from_bytes(b"hwdp")
"""Marks the SQLite file of `howdeep experiment`."""


def _split_commas(value: Any) -> Any:
    """Unlike `Names`, this keeps repeats."""
    parts = value if isinstance(value, list | tuple) else [value]
    return tuple(piece.strip() for part in parts for piece in str(part).split(","))


_Commas = BeforeValidator(_split_commas)
Duration = Annotated[int, Field(ge=1, le=60_000)]
Durations = Annotated[tuple[Duration, ...], _Commas, Field(min_length=1)]
Words = Annotated[str, Field(min_length=1, max_length=200)]


class StimulusOptions(Message):
    target: Names = ()
    """The target classes, comma-separated; the others are distractors. By default `animal`."""
    sets: int = Field(default=1, ge=1, le=1000)
    """How many sets to draw. Each participant sees one."""
    set_size: int = Field(default=300, ge=2, le=10_000, multiple_of=2)
    """Images in a set, half of them targets."""
    practice: int = Field(default=10, ge=0, le=1000, multiple_of=2)
    """Further images for the practice trials."""
    seed: Seed = 0
    """Seed of the draw."""
    size: int = Field(default=256, ge=32, le=2048)
    """Side of a stimulus in pixels. Smaller photographs are dropped."""
    colour: bool = False
    """Keep the colours."""
    luminance: int = Field(default=128, ge=0, le=254)
    """Mean grey level (of 255) to give every image; 0 leaves each its own."""
    white_border: float = Field(default=0.6, ge=0, le=1)
    """Drop a photograph if more than this share of its border is white; 1 keeps all."""


class TaskOptions(Message):
    """What makes trials comparable. These are fixed once a study has a participant."""

    fixation_ms: Annotated[Durations, Field(max_length=2)] = (1100, 1600)
    """Shortest and longest fixation, as in `1100,1600`, or one value."""
    exposure_ms: Duration = 50
    """How long the image is shown, rounded to whole frames."""
    deadline_ms: Durations = (500,)
    """Time to answer, from image onset. Several, as in `500,1000,2000`, share the blocks."""
    shuffle_deadlines: bool = True
    """Give each person the deadlines in a random order, not in turn as listed."""
    blocks: int = Field(default=6, ge=1)
    """How many blocks a set is split into."""
    keys: Annotated[tuple[str, ...], _Commas] = ("s", "l")
    """The two response keys: letters or digits."""
    shuffle_keys: bool = True
    """Assign the keys at random per person. Otherwise the first means target."""
    practice_exposure_ms: Duration = 300
    """Exposure in the practice trials."""
    practice_deadline_ms: Duration = 2000
    """Deadline in the practice trials."""
    feedback_ms: Duration = 1000
    """How long practice feedback and the prompt to be faster stay."""
    display_size: int = Field(default=256, ge=32, le=2048)
    """Side of the image on screen, in CSS pixels."""

    @field_validator("keys")
    @classmethod
    def _check_keys(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        keys = tuple(key.lower() for key in keys)
        plain = all(len(key) == 1 and key.isascii() and key.isalnum() for key in keys)
        if not plain or len(keys) != 2 or keys[0] == keys[1]:
            raise ValueError("give two different letters or digits, as in s,l")
        return keys

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.fixation_ms[0] > self.fixation_ms[-1]:
            raise ValueError("--fixation-ms takes the shortest time first")
        if self.blocks % len(self.deadline_ms):
            raise ValueError("--blocks must be a multiple of the number of deadlines")
        if self.exposure_ms > min(self.deadline_ms):
            raise ValueError("--deadline-ms counts from onset, so it can't be below --exposure-ms")
        if self.practice_exposure_ms > self.practice_deadline_ms:
            raise ValueError("--practice-deadline-ms can't be below --practice-exposure-ms")
        return self


class PageOptions(Message):
    """Words, links and the display check. These may change while a study runs."""

    target_name: Words | None = None
    """What the instructions call a target. By default the class names."""
    distractor_name: Words | None = None
    """What the instructions call a distractor."""
    id_parameter: Names = Field(default=("PROLIFIC_PID", "workerId", "participant"), min_length=1)
    """The URL parameters that may hold the participant's id. The first that does counts."""
    completion_code: Words | None = None
    """One code for everybody, as Prolific wants. By default each person gets their own."""
    completion_url: HttpUrl | None = None
    """A link to offer at the end."""
    exposure_tolerance_ms: float = Field(default=10, ge=2, allow_inf_nan=False)
    """How far an exposure may be from the setting. A display that can't keep to it must wait."""


class ExportOptions(Message):
    finished_only: bool = False
    """Leave out participants who did not reach the end."""
    exposure_tolerance_ms: float | None = Field(default=None, ge=0)
    """Leave out trials whose measured exposure is further than this from the setting. By default
    the tolerance that the study was last served with."""
