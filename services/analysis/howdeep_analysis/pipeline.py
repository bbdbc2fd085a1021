"""A whole analysis: from images and trials to the finished folder.

The command and the analysis service both call `run_analysis`, and must write the same folder. So
nothing about where or when it ran goes into a result.
"""

from collections.abc import Sequence
from pathlib import Path

from howdeep_analysis.agreement.correlations import ScoredImages
from howdeep_analysis.agreement.summary import measure_agreement
from howdeep_analysis.behavior.summary import summarise_behavior
from howdeep_analysis.confusions.summary import NamedImages, measure_confusions
from howdeep_analysis.curves import (
    ModelRun,
    as_curve,
    controlled_layers,
    margins_by_layer,
    plan_runs,
    points_of,
)
from howdeep_analysis.inputs import read_inputs
from howdeep_analysis.question import ask
from howdeep_analysis.report.assembly import assemble_results, write_tables
from howdeep_analysis.report.confusion_tables import with_confusions
from howdeep_analysis.results import (
    Point,
    Role,
)
from howdeep_analysis.scoring.model_scores import ModelScores, score_model
from howdeep_analysis.scoring.split import Split, split_images
from howdeep_analysis.scoring.stored import readout_memo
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
        behavior = summarise_behavior(inputs.trials) if len(inputs.trials.scored) else None
        asked = ask(inputs, options, controlled_layers(source, options))
        runs, readout = plan_runs(source, options), options.part(ReadoutOptions)
        for run in runs:
            if run.role is Role.MODEL and run.weights:
                notify(f"{run.spec.model}: {run.weights}.")
        memo = readout_memo(settings)
        split = split_images(inputs.stimuli, inputs.training, readout, memo, progress)
        # Pixels go first: they need no network, so a damaged image ends the run at once.
        scored = {
            run: score_model(source, run.spec, split, readout, settings, progress)
            for run in sorted(runs, key=lambda run: run.role is not Role.PIXELS)
        }
        scored = {run: scored[run] for run in runs}
        points, images = _curves(scored, split)

        progress("Statistics", 0, 1)
        curves = [as_curve(point) for point in points]
        images = asked.with_controls(images, points)
        agreement = measure_agreement(
            inputs.people, curves, images, options.draws, options.seed, asked.question
        )
        confusions = measure_confusions(
            inputs.trials.table, NamedImages.of(split), margins_by_layer(scored), options.seed
        )
        progress("Statistics", 1, 1)

        results = assemble_results(inputs, options, behavior, split, scored, points, agreement)
        results = with_confusions(results, confusions)
        write_tables(draft, results, images.scores, inputs.images)
        if draw:
            from howdeep_analysis.report.page import draw_report

            draw_report(read_analysis(draft), draft, progress)


def _curves(scored: dict[ModelRun, ModelScores], split: Split) -> tuple[list[Point], ScoredImages]:
    rows = [row for run, scores in scored.items() for row in points_of(run, scores)]
    points, scores, contrasts = zip(*rows, strict=True)
    return list(points), ScoredImages.of(split, scores, contrasts)
