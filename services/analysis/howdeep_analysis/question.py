"""`--measure`, `--control-for` and `--by`: checked against the input before any network runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from howdeep_analysis.agreement.correlations import ScoredImages
from howdeep_analysis.agreement.groups import split_trials
from howdeep_analysis.agreement.measures import counted
from howdeep_analysis.agreement.results import Question
from howdeep_analysis.inputs import Inputs
from howdeep_analysis.results import Point, Role
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.analysis import AnalysisOptions


@dataclass(frozen=True)
class Asked:
    question: Question
    layers: list[tuple[str, str]]
    """The models and layers to control for."""
    covariates: pd.DataFrame
    """A row per stimulus."""

    def with_controls(self, scored: ScoredImages, points: Sequence[Point]) -> ScoredImages:
        rows = {
            (point.model, point.layer): row
            for row, point in enumerate(points)
            if point.control not in (Role.SHUFFLED, Role.SAMPLE)
        }
        covariates = self.covariates.loc[list(scored.names)].to_numpy(float).T
        return scored.controlling_for([rows[layer] for layer in self.layers], covariates)


def ask(inputs: Inputs, options: AnalysisOptions, layers: list[tuple[str, str]]) -> Asked:
    named = [model if model == layer else f"{model}:{layer}" for model, layer in layers]
    question = Question(
        measure=options.measure,
        lower_is_easier=options.measure == "rt" or options.easier == "lower",
        controls=(*named, *map(repr, inputs.covariates)),
        by=options.by,
    )
    if inputs.trials.table.empty and (question.measure != "accuracy" or question.by):
        raise InputError("--measure and --by need trials, and this is a table of scores.")
    measured = inputs.images.set_index("image")[question.column].notna()
    if not measured.any():
        raise InputError(
            "--measure rt: no correct response has an RT. Name the column with --rt-column."
            if question.measure == "rt"
            else f"--measure: no trial has a value in {question.measure!r}. It must stand in the "
            "row of the trial's image or of its response."
        )
    if question.by:
        _check_groups(inputs, question, question.by)
    covariates = inputs.covariates.reindex(measured.index)
    _check_covariates(covariates[measured])
    return Asked(question, layers, covariates.fillna(0))


def _check_groups(inputs: Inputs, question: Question, by: str) -> None:
    if by == "rt" and inputs.trials.is_go_no_go and question.measure == "accuracy":
        raise InputError(
            "--by rt: in a go/no-go task only a go has an RT, so a fast or slow trial's class "
            "fixes whether it is correct. Use --measure rt instead."
        )
    split_trials(counted(inputs.people, question), by)


def _check_covariates(covariates: pd.DataFrame) -> None:
    for name, values in covariates.items():
        if len(lacking := values.index[values.isna()]):
            raise InputError(
                f"--control-for: {name!r} has no value for {listing(lacking)}. Add them, or leave "
                "their trials out with --drop."
            )
        if values.nunique() == 1:
            raise InputError(f"--control-for: {name!r} is the same for every image. Remove it.")
