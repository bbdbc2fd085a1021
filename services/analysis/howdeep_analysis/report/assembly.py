"""Gathers what an analysis found into results.json and the tables."""

from importlib.metadata import version
from pathlib import Path

import pandas as pd

from howdeep_analysis.agreement.results import Agreement
from howdeep_analysis.behavior.results import Behavior
from howdeep_analysis.behavior.rt_histograms import rt_histograms
from howdeep_analysis.curves import ModelRun
from howdeep_analysis.given_features import record_of
from howdeep_analysis.inputs import Inputs
from howdeep_analysis.report import thumbnails
from howdeep_analysis.report.confusion_tables import with_confusion_columns
from howdeep_analysis.report.groups import group_table, shift_table
from howdeep_analysis.report.sentences import (
    context,
    gaps,
    notes_on_measure,
    notes_on_split,
    with_notes,
)
from howdeep_analysis.report.verdicts import with_sentences
from howdeep_analysis.results import (
    ModelRecord,
    Point,
    Results,
    Role,
    human_accuracy,
    point_table,
)
from howdeep_analysis.scoring.model_scores import ModelScores
from howdeep_analysis.scoring.split import Split
from howdeep_proto import __version__
from howdeep_proto.analysis_folder import RESULTS
from howdeep_proto.arrays import Doubles
from howdeep_proto.files.tables import write_csv
from howdeep_proto.options.analysis import AnalysisOptions


def assemble_results(
    inputs: Inputs,
    options: AnalysisOptions,
    behavior: Behavior | None,
    split: Split,
    scored: dict[ModelRun, ModelScores],
    points: list[Point],
    agreement: Agreement,
) -> Results:
    agreement = with_notes(with_sentences(agreement), inputs.trials.table)
    table = point_table(points, agreement)
    notes = notes_on_split(split, options.folds)
    notes += [note for scores in scored.values() for note in scores.notes]
    notes += notes_on_measure(inputs.images, agreement)
    notes += [*agreement.notes, *gaps(agreement, {"rho": "rho"})]
    return Results(
        versions={"howdeep": __version__}
        | {name: version(name) for name in ("numpy", "scipy", "pandas", "torch")},
        options=options.model_dump(mode="json"),
        models={
            run.spec.model: ModelRecord(
                provenance=scores.provenance,
                input=run.input,
                copies_removed=split.leakage.removed,
                copies_sharing_a_fold=split.leakage.sharing_a_fold,
            )
            for run, scores in scored.items()
            if run.role is Role.MODEL or run.spec.model not in options.model
        },
        given=record_of(inputs.stimuli.images),
        stimuli=inputs.stimulus_set,
        training=inputs.training_set,
        folds=None if inputs.training else min(options.folds, split.smallest_class),
        families=split.families,
        families_found_by=split.families_found_by,
        unbalanced=split.is_unbalanced,
        trial_files=inputs.trials.audit.sha256,
        audit=inputs.audit,
        excluded=inputs.trials.audit.excluded,
        context=context(table, agreement, human_accuracy(behavior)),
        notes=list(dict.fromkeys(notes)),
        behavior=behavior,
        rt=rt_histograms(inputs.trials.table, list(behavior.by_condition)) if behavior else {},
        points=points,
        agreement=agreement,
        galleries=thumbnails.galleries(inputs.stimuli.images, inputs.images, scored, agreement),
        network_inputs=thumbnails.network_inputs(inputs.stimuli, next(iter(scored))),
    )


def write_tables(folder: Path, results: Results, scores: Doubles, images: pd.DataFrame) -> None:
    (folder / RESULTS).write_text(results.model_dump_json(indent=1), encoding="utf-8")
    table = point_table(results.points, results.agreement)
    asked = (table["control"] == Role.MODEL).to_numpy()
    layers = with_confusion_columns(table[asked].drop(columns="control"), results.confusions)
    write_csv(layers, folder / "layers.csv")
    write_csv(
        table[~asked].drop(columns=["p_peak", "peak", "tied", "lead", "lead_low", "lead_high"]),
        folder / "controls.csv",
    )
    if results.agreement.groups:
        write_csv(group_table(results.agreement), folder / "groups.csv")
        write_csv(shift_table(results.agreement), folder / "shifts.csv")
    long = table.loc[asked, ["model", "layer"]].merge(images[["image"]], how="cross")
    write_csv(long.assign(score=scores[asked].ravel()), folder / "scores.csv")
    write_csv(images, folder / "images.csv")
