"""One participant's order of images, blocks and fixation times."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from howdeep_experiment.stimuli.stimulus_folder import PRACTICE, Stimulus
from howdeep_proto.options.experiment import TaskOptions


class PlannedTrial(NamedTuple):
    block: int
    image: str
    fixation_ms: int
    deadline_ms: int


def plan_trials(
    stimuli: Sequence[Stimulus], set_number: int, task: TaskOptions, random: Random
) -> list[PlannedTrial]:
    """The practice, then the set in blocks whose sizes differ by one at most."""

    def shuffled(number: int) -> list[str]:
        names = [stimulus.name for stimulus in stimuli if stimulus.set_number == number]
        return random.sample(names, len(names))

    deadlines = list(task.deadline_ms) * (task.blocks // len(task.deadline_ms))
    if task.shuffle_deadlines:
        random.shuffle(deadlines)
    deadlines.insert(PRACTICE, task.practice_deadline_ms)
    images = shuffled(set_number)
    order = [(PRACTICE, name) for name in shuffled(PRACTICE)]
    order += [(1 + i * task.blocks // len(images), name) for i, name in enumerate(images)]
    shortest, longest = task.fixation_ms[0], task.fixation_ms[-1]
    return [
        PlannedTrial(block, name, random.randint(shortest, longest), deadlines[block])
        for block, name in order
    ]
