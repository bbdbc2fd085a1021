"""What the page and the server tell each other."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from howdeep_experiment.session.wording import Texts
from howdeep_proto.message import Message
from howdeep_proto.options.experiment import TaskOptions
from howdeep_proto.options.trials import Milliseconds


class Welcome(Texts):
    """What anyone may read before they consent."""

    study: str
    """Keeps a browser's unsent trials from reaching a later study at the same address."""
    edition: str = ""
    """A digest of all else here. A page may stay open while the server restarts with changes."""
    id_parameters: tuple[str, ...]
    target_name: str
    distractor_name: str
    task: TaskOptions
    exposure_tolerance_ms: float


class Arrival(Message):
    participant: str = Field(max_length=1000)


Place = Literal["new", "here", "elsewhere", "released"]
"""Where an id has started, as one browser sees it."""


class Joining(Arrival):
    edition: str
    """Of the welcome that they agreed to."""


_Pixels = Annotated[int, Field(ge=0, lt=2**31)]


class Result(Message):
    number: int = Field(ge=0, lt=2**31)
    outcome: Literal["answered", "timeout", "interrupted"]
    key: str | None = None
    rt_ms: Milliseconds | None = None
    exposure_ms: Milliseconds | None = None
    frame_ms: Milliseconds | None = None
    window_width: _Pixels | None = None
    window_height: _Pixels | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        answered, timed = self.outcome == "answered", self.outcome != "interrupted"
        if (self.key is not None) != answered or (self.rt_ms is not None) != answered:
            raise ValueError("an answered trial, and no other, has a key and an rt_ms")
        if timed and None in (self.exposure_ms, self.frame_ms):
            raise ValueError("a trial that ran to its end needs exposure_ms and frame_ms")
        return self


class Trial(Message):
    number: int
    image: str
    """A digest."""
    fixation_ms: int
    exposure_ms: int
    deadline_ms: int
    right_key: str | None
    """Given in the practice only."""


class BlockScore(Message):
    correct: int
    answered: int
    timeouts: int


class Completion(Message):
    code: str
    url: str | None


class Standing(Message):
    """Where one participant is."""

    target_key: str
    distractor_key: str
    block: int | None
    """The first that has trials to go."""
    trials: list[Trial]
    """What is left of it."""
    last_score: BlockScore | None
    """Of the block before it."""
    completion: Completion | None
