"""What simulated observers are like."""

from typing import Annotated

from pydantic import Field

from howdeep_proto.message import Message, Seed

_Amount = Annotated[float, Field(ge=0, le=100)]
_Share = Annotated[float, Field(ge=0, lt=1)]


class Observers(Message):
    """Noise and bias are in standard deviations of the layer's decision values."""

    noise: _Amount = 1.0
    """Noise on each trial."""
    image_noise: _Amount = 0.3
    """What makes an image easy or hard for everyone, unknown to the layer."""
    skill_spread: Annotated[float, Field(ge=0, le=3)] = 0.3
    """Standard deviation, over observers, of the logarithm of their trial noise."""
    bias: Annotated[float, Field(ge=-100, le=100)] = 0.0
    """Mean lean toward answering "target"."""
    bias_spread: _Amount = 0.25
    """Standard deviation of that lean over observers."""
    lapses: _Share = 0.02
    """Share of trials answered at random."""
    timeouts: _Share = 0.05
    """Share of trials, the slowest, that get no answer."""


class Simulation(Observers):
    sets: int = Field(default=1, ge=1)
    """Split the images into this many sets; each participant sees one."""
    seed: Seed = 0
    """Seed of the observers."""


class PowerSimulation(Simulation):
    image_noise: _Amount = 1.0
    """Difficulty that the layer does not know. Real people have much, and it costs power."""
