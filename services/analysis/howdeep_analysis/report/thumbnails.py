"""The few pictures that the report shows. results.json keeps them, so a redraw needs no images."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image

from howdeep_analysis.agreement.results import Agreement, Question
from howdeep_analysis.curves import ModelRun
from howdeep_analysis.results import Disagreement, Gallery, Role, Side, Thumbnail
from howdeep_analysis.scoring.feature_rows import without_pictures
from howdeep_analysis.scoring.model_scores import ModelScores
from howdeep_analysis.scoring.split import LabelledImages
from howdeep_proto.arrays import Doubles, Indices
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import network_input
from howdeep_proto.options.features import InputFormat
from howdeep_proto.task import DISTRACTOR, TARGET

PER_ROW = 6


def galleries(
    images: Sequence[ImageFile],
    table: pd.DataFrame,
    scored: dict[ModelRun, ModelScores],
    agreement: Agreement,
) -> list[Gallery]:
    """For each model's peak, if it has one, and its last layer. `table` is images.csv."""
    if without_pictures(images):
        return []
    runs = {run.spec.model: run for run in scored if run.role is Role.MODEL}
    made = []
    for verdict in agreement.verdicts:
        run = runs[verdict.model]
        wanted = {verdict.peak, verdict.last} if verdict.has_peak else {verdict.last}
        for it in scored[run].layers:
            if it.layer.name in wanted:
                scores, question = it.readout.scores, agreement.question
                made.append(_gallery(images, table, scores, run, it.layer.name, question))
    return made


def _gallery(
    images: Sequence[ImageFile],
    table: pd.DataFrame,
    model: Doubles,
    run: ModelRun,
    layer: str,
    question: Question,
) -> Gallery:
    human = table[question.column].to_numpy(float)
    is_share = question.measure == "accuracy" and not ((human < 0) | (human > 1)).any()
    found = disagreements(-human if question.lower_is_easier else human, model, is_share)
    if question.measure != "accuracy":  # A guess can be fast, and an error confident.
        mostly_wrong = np.flatnonzero(table["human_score"] <= 0.5)
        found["people"] = found["people"][~np.isin(found["people"], mostly_wrong)]
    return Gallery(
        model=run.spec.model,
        layer=layer,
        chosen_by="majority" if is_share else "median",
        found={side: len(indices) for side, indices in found.items()},
        images=[
            Disagreement(
                image=images[index].name,
                jpeg=_jpeg(images[index], run),
                easier_for=side,
                human_score=human[index],
                model_score=model[index],
            )
            for side, indices in found.items()
            for index in indices[:PER_ROW]
        ],
    )


def disagreements(ease: Doubles, model: Doubles, is_share: bool) -> dict[Side, Indices]:
    """The images that are easier for each side, strongest first. `ease` is people's, or NaN.

    With a share of right answers, one side must be right and the other wrong. Other measures have
    no right and wrong, so there the median divides easy from hard.
    """
    if is_share:
        people, sure = ease - 0.5, 0.0
    else:
        ranks = pd.Series(ease).rank()
        people, sure = np.asarray(ranks - ranks.mean(), float), max(0.0, float(np.median(model)))
    order = np.argsort(people * model, kind="stable")
    return {
        "people": order[((people > 0) & (model < 0))[order]],
        "model": order[((people < 0) & (model > sure))[order]],
    }


def network_inputs(stimuli: LabelledImages, run: ModelRun) -> list[Thumbnail]:
    """Spread evenly over the names: of targets, then of distractors, where the task has them."""
    if run.input is None or without_pictures(stimuli.images):
        return []
    sides = [np.flatnonzero(stimuli.answers == answer) for answer in (TARGET, DISTRACTOR)]
    sides = [np.arange(len(stimuli.images))] if stimuli.named else sides
    chosen: list[ImageFile] = []
    for members in sides:
        parts = np.array_split(members, min(PER_ROW // len(sides), len(members)))
        chosen += [stimuli.images[part[0]] for part in parts]
    return [Thumbnail(image=image.name, jpeg=_jpeg(image, run)) for image in chosen]


def _jpeg(image: ImageFile, run: ModelRun) -> str:
    pixels = network_input(image.read(), image.name, run.spec, run.input or InputFormat())
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
