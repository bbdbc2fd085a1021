"""The few pictures that the report shows. results.json keeps them, so a redraw needs no images."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from howdeep_analysis.curves import ModelRun
from howdeep_analysis.results import Disagreement, Thumbnail
from howdeep_analysis.scoring.feature_rows import without_pictures
from howdeep_analysis.scoring.split import LabelledImages
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import network_input
from howdeep_proto.options.features import InputFormat
from howdeep_proto.task import DISTRACTOR, TARGET

PER_ROW = 6


def disagreements(
    images: Sequence[ImageFile],
    human: NDArray[np.float64],
    model: NDArray[np.float64],
    run: ModelRun,
    lower_is_easier: bool = False,
) -> list[Disagreement]:
    """The images on which the two differ most, either way, with both scaled from 0 to 1."""
    if without_pictures(images):
        return []
    measured = np.flatnonzero(~np.isnan(human)).tolist()
    images, human, model = [images[index] for index in measured], human[measured], model[measured]
    ease = -human if lower_is_easier else human
    # Not people's ranks: near the ceiling, one slip would make an image rank as a hard one.
    ease_for_people = (ease - ease.min()) / (np.ptp(ease) or 1)
    gap = ease_for_people - pd.Series(model).rank(pct=True).to_numpy()
    order = np.argsort(gap, kind="stable")
    chosen = [index for index in order[::-1][:PER_ROW] if gap[index] > 0]
    chosen += [index for index in order[:PER_ROW] if gap[index] < 0]
    return [
        Disagreement(
            image=images[index].name,
            jpeg=_jpeg(images[index], run),
            easier_for="people" if gap[index] > 0 else "model",
            human_score=human[index],
            model_score=model[index],
        )
        for index in chosen
    ]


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
