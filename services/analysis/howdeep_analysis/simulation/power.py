"""Simulated studies on real stimuli: one to keep, or many to see how often the truth is found."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.correlations import AlignedScores, ScoredImages
from howdeep_analysis.agreement.findings import reach_verdicts
from howdeep_analysis.agreement.ranks import Array
from howdeep_analysis.agreement.results import Curve
from howdeep_analysis.scoring.model_scores import LayerScores
from howdeep_analysis.scoring.split import Split
from howdeep_analysis.simulation.observers import deal_images, simulate_trials
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.options.observers import Simulation
from howdeep_proto.progress import Progress, silent

MAX_SIMULATED_TRIALS = 10_000_000
_DRAWS = 500


@dataclass(frozen=True)
class Power:
    """Each figure is a mean over the simulated studies of one size."""

    participants: int
    accuracy: float
    rho: float
    """At the planted layer; 0 in a study in which it can't be computed."""
    drop_found: float
    peak_near: float
    """The peak was the planted layer or one next to it."""
    layers_tied: float


def check_plan(split: Split, participants: int, simulation: Simulation) -> None:
    images, sets = len(split.images), simulation.sets
    if split.named and simulation.bias:
        raise InputError("--bias is a lean toward the targets. Name them with --target.")
    if participants < sets or images < 2 * sets:
        raise InputError(
            f"Can't share {participants} participants and {images} images among {sets} sets. Each "
            "set needs one participant and two images: raise --participants or lower --sets."
        )
    if participants * images * max(1, len(split.named) // 2) > MAX_SIMULATED_TRIALS * sets:
        raise TooLargeError(
            f"{participants:,} participants would make too many trials to simulate. "
            "Lower --participants or raise --sets."
        )


def simulate_study(
    split: Split,
    planted: Array,
    participants: int,
    simulation: Simulation,
    study: int = 0,
) -> pd.DataFrame:
    """Trials of observers who go by the `planted` margins."""
    rng = np.random.default_rng([simulation.seed, study])
    shown = deal_images(split.answers, participants, simulation.sets, rng)
    names = [image.name for image in split.images]
    return simulate_trials(names, split.answers, planted, shown, simulation, rng)


def power_table(
    split: Split,
    layers: Sequence[LayerScores],
    planted: LayerScores,
    sizes: Sequence[int],
    studies: int,
    simulation: Simulation,
    progress: Progress = silent,
) -> list[Power]:
    """Puts each study through the verdict of `howdeep analyze`. They take turns at the readouts."""
    names = [each.layer.name for each in layers]
    curves = [Curve(model="", layer=name, depth=position) for position, name in enumerate(names)]
    scored = ScoredImages.of(
        split, [it.readout.scores for it in layers], [it.replicates.contrasts() for it in layers]
    )
    readouts = planted.replicates.readouts
    position = names.index(planted.layer.name)
    near = names[max(position - 1, 0) : position + 2]
    table: list[Power] = []
    for participants in sizes:
        outcomes = []
        for study in range(studies):
            margins = readouts[study % len(readouts)].margins
            trials = simulate_study(split, margins, participants, simulation, study)
            rho = AlignedScores(trials, scored, _DRAWS, study).rho()
            [verdict] = reach_verdicts(curves, rho).verdicts
            levels = trials["correct"].mean(), rho.estimates[position].value or 0
            found = verdict.finding == "drop", verdict.peak in near, len(verdict.tied)
            outcomes.append((*levels, *found))
            progress("Simulating studies", len(table) * studies + study + 1, len(sizes) * studies)
        table.append(Power(participants, *np.mean(outcomes, axis=0).tolist()))
    return table
