"""A whole analysis: from images and trials to the finished folder.

The command and the analysis service both call `run_analysis`, and must write the same folder. So
nothing about where or when it ran goes into a result.
"""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.summary import measure_agreement
from howdeep_analysis.behavior.rt_histograms import rt_histograms
from howdeep_analysis.behavior.summary import summarise_behavior
from howdeep_analysis.curves import as_curve, extra_seeds, plan_networks, points_of
from howdeep_analysis.inputs import Inputs, read_inputs
from howdeep_analysis.readout.classifier import is_unbalanced
from howdeep_analysis.report import thumbnails
from howdeep_analysis.report.sentences import context, doubts_about_drops, gaps
from howdeep_analysis.results import Gallery, ModelRecord, Results, human_accuracy, point_table
from howdeep_analysis.scoring.model_scores import score_model
from howdeep_proto import __version__
from howdeep_proto.analysis_folder import RESULTS, new_analysis_folder, read_analysis
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.files.tables import write_csv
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
        results, scores = _compute(inputs, options, source, settings, progress)
        _write(draft, results, scores, inputs.images)
        if draw:
            from howdeep_analysis.report.page import draw_report

            draw_report(read_analysis(draft), draft, progress)


def _compute(
    inputs: Inputs,
    options: AnalysisOptions,
    source: FeatureSource,
    settings: Settings,
    progress: Progress,
) -> tuple[Results, np.ndarray]:
    """The results, and the (points, images) scores."""
    trials, stimuli, training = inputs.trials, inputs.stimuli, inputs.training
    networks = plan_networks(source, options)
    behavior = summarise_behavior(trials) if len(trials.table) else None
    seeds = extra_seeds(options, len(stimuli.images) + (len(training.images) if training else 0))
    # Pixels go first: they need no network, so a damaged image ends the run at once.
    scored = {
        network: score_model(
            source,
            network.spec,
            stimuli,
            training,
            options.part(ReadoutOptions),
            settings,
            progress,
            () if network.control else seeds,
        )
        for network in sorted(networks, key=lambda network: network.control != "pixels")
    }
    pairs = [pair for network in networks for pair in points_of(network, scored[network])]
    points, scores = [point for point, _ in pairs], np.array([row for _, row in pairs])

    progress("Statistics", 0, 1)
    human = trials.images["human_score"]
    agreement = measure_agreement(
        trials.table if behavior else trials.images[["image"]].assign(score=human),
        [image.name for image in stimuli.images],
        stimuli.is_target,
        [as_curve(point) for point in points],
        scores,
        options.draws,
        options.seed,
    )
    progress("Statistics", 1, 1)

    first, last_layer = networks[0], scored[networks[0]].layers[-1]
    fitted, left_out = training or stimuli, dict(scored[first].leakage.removed)
    table = point_table(points, agreement)
    readout_notes = [note for network in networks for note in scored[network].notes]
    readout_notes += doubts_about_drops(table, agreement)
    results = Results(
        versions={"howdeep": __version__}
        | {name: version(name) for name in ("numpy", "scipy", "pandas", "torch")},
        options=options.model_dump(mode="json"),
        models={
            network.spec.model: ModelRecord(
                provenance=scored[network].provenance,
                input=network.input,
                copies_removed=scored[network].leakage.removed,
                copies_sharing_a_fold=scored[network].leakage.sharing_a_fold,
            )
            for network in networks
        },
        stimuli=inputs.stimulus_set,
        training=inputs.training_set,
        folds=None if training else len(last_layer.readout.Cs) // options.fold_repeats,
        unbalanced=is_unbalanced(fitted.is_target[[i.name not in left_out for i in fitted.images]]),
        trial_files=inputs.trial_files,
        audit=inputs.audit,
        context=context(table, agreement, human_accuracy(behavior)),
        notes=list(dict.fromkeys([*readout_notes, *agreement.notes, *gaps(agreement, ["rho"])])),
        behavior=behavior,
        rt=rt_histograms(trials.table, list(behavior.by_condition)) if behavior else {},
        points=points,
        agreement=agreement,
        gallery=Gallery(
            model=first.spec.model,
            layer=last_layer.layer.name,
            images=thumbnails.disagreements(
                stimuli.images, human.to_numpy(), last_layer.readout.scores, first
            ),
        ),
        network_inputs=thumbnails.network_inputs(stimuli, first),
    )
    return results, scores


def _write(folder: Path, results: Results, scores: np.ndarray, images: pd.DataFrame) -> None:
    (folder / RESULTS).write_text(results.model_dump_json(indent=1), encoding="utf-8")
    table = point_table(results.points, results.agreement)
    asked = (table["control"] == "").to_numpy()
    write_csv(table[asked].drop(columns="control"), folder / "layers.csv")
    write_csv(table[~asked].drop(columns=["p_peak", "peak", "tied"]), folder / "controls.csv")
    long = table.loc[asked, ["model", "layer"]].merge(images[["image"]], how="cross")
    write_csv(long.assign(score=scores[asked].ravel()), folder / "scores.csv")
    write_csv(images, folder / "images.csv")
