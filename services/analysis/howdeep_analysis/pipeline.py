"""A whole analysis: from images and trials to the finished folder.

The command and the analysis service both call `run_analysis`, and must write the same folder. So
nothing about where or when it ran goes into a result.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from howdeep_analysis.agreement.summary import measure_agreement
from howdeep_analysis.behavior.summary import summarise_behavior
from howdeep_analysis.curves import ModelRun, as_curve, extra_seeds, plan_runs, points_of
from howdeep_analysis.inputs import Inputs, read_inputs
from howdeep_analysis.report.assembly import assemble_results, write_tables
from howdeep_analysis.results import (
    Role,
)
from howdeep_analysis.scoring.model_scores import ModelScores, score_model
from howdeep_proto.analysis_folder import new_analysis_folder, read_analysis
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.images.folders import ImageFile, TrialFiles
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Notify, Progress
from howdeep_proto.settings import Settings


def run_analysis(
    stimuli: Sequence[ImageFile],
    training: Sequence[ImageFile] | None,
    trials: TrialFiles,
    options: AnalysisOptions,
    source: FeatureSource,
    settings: Settings,
    progress: Progress,
    notify: Notify,
    out: Path,
    draw: bool = True,
) -> None:
    """Writes `out` whole or not at all. Without `draw` it has no figures, report or methods."""
    with new_analysis_folder(out) as draft:
        inputs = read_inputs(stimuli, training, trials, options, notify)
        behavior = summarise_behavior(inputs.trials) if len(inputs.trials.table) else None
        scored = _score(inputs, options, source, settings, progress)
        pairs = [pair for run, scores in scored.items() for pair in points_of(run, scores)]
        points, scores = [point for point, _ in pairs], np.array([row for _, row in pairs])

        progress("Statistics", 0, 1)
        agreement = measure_agreement(
            inputs.people,
            [image.name for image in inputs.stimuli.images],
            inputs.stimuli.answers,
            [as_curve(point) for point in points],
            scores,
            options.draws,
            options.seed,
        )
        progress("Statistics", 1, 1)

        results = assemble_results(inputs, options, behavior, scored, points, agreement)
        write_tables(draft, results, scores, inputs.images)
        if draw:
            from howdeep_analysis.report.page import draw_report

            draw_report(read_analysis(draft), draft, progress)


def _score(
    inputs: Inputs,
    options: AnalysisOptions,
    source: FeatureSource,
    settings: Settings,
    progress: Progress,
) -> dict[ModelRun, ModelScores]:
    """The models, then the controls."""
    stimuli, training, readout = inputs.stimuli, inputs.training, options.part(ReadoutOptions)
    runs, scored = plan_runs(source, options), {}
    seeds = extra_seeds(options, len(stimuli.images) + (len(training.images) if training else 0))
    # Pixels go first: they need no network, so a damaged image ends the run at once.
    for run in sorted(runs, key=lambda run: run.role is not Role.PIXELS):
        other_seeds = seeds if run.role is Role.MODEL else ()
        scored[run] = score_model(
            source, run.spec, stimuli, training, readout, settings, progress, other_seeds
        )
    return {run: scored[run] for run in runs}
