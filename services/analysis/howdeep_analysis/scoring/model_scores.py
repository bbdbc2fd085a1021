"""From a source of features and labelled images to each layer's decision scores."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from howdeep_analysis.readout.layer_scores import Readout, Sample, cross_fit, train_and_score
from howdeep_analysis.readout.solver import Heartbeat
from howdeep_analysis.scoring.leakage import Leakage, refuse_seen_stimuli
from howdeep_analysis.scoring.split import LabelledImages, Split, split_images
from howdeep_analysis.scoring.spool import Spool
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import LayerInfo, Provenance
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import ConflictError, InputError, listing
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Progress, silent
from howdeep_proto.settings import Settings

__all__ = ["LabelledImages", "LayerScores", "ModelScores", "score_model"]

READOUT_VERSION = 2
"""Part of every stored readout's key: raise it when a change alters any score."""


@dataclass(frozen=True)
class LayerScores:
    layer: LayerInfo
    readout: Readout
    resampled: dict[int, Readout]
    """By unit-sampling seed. A layer that is kept whole repeats `readout`."""


@dataclass(frozen=True)
class ModelScores:
    provenance: Provenance
    layers: list[LayerScores]
    """In the order in which they run."""
    leakage: Leakage
    notes: list[str]
    """Sentences for the user. They are not logged here."""


def score_model(
    source: FeatureSource,
    spec: FeatureSpec,
    stimuli: LabelledImages,
    training: LabelledImages | None,
    options: ReadoutOptions,
    settings: Settings,
    progress: Progress = silent,
    unit_seeds: Sequence[int] = (),
) -> ModelScores:
    """Scores the stimuli at every layer of `spec`, and again for each of `unit_seeds`.

    Each layer is stored as it is finished, and only those that are not stored are fetched.
    """
    info = source.describe(spec.model, spec.layers)
    provenance = source.provenance(spec.model, spec.layers)
    memo = Memo(settings.home / "readouts")
    split = split_images(stimuli, training, options, memo, progress)
    near = options.copies == "near"
    refuse_seen_stimuli(
        spec.model, source.trained_on(spec.model), stimuli.images, near, memo, progress
    )

    labelled = [
        f"{it.sha256} {side}" for it, side in zip(split.images, split.is_target, strict=True)
    ]
    # With a training set the stimuli stay out of the key, so leaving some out refits nothing.
    scored, fitted = labelled[: split.stimuli], slice(split.stimuli if training else 0, None)
    analysis = key_of(
        READOUT_VERSION,
        [provenance.model_dump(exclude={"note"}), info.input.model_dump()],
        [spec.model_dump(exclude={"layers"}), options.model_dump()],
        [training is None, labelled[fitted]],
        np.unique(split.groups[fitted], return_inverse=True)[1].tolist(),
    )
    names = [layer.name for layer in info.layers]
    names += [_resampled(layer, spec, seed) for layer in info.layers for seed in unit_seeds]
    readouts = {name: _recall(memo, key_of(analysis, name), scored) for name in names}
    found = {name: readout for name, readout in readouts.items() if readout}
    if missing := tuple(name for name in readouts if name not in found):
        spec_of_missing = spec.model_copy(update={"layers": missing})
        with closing(Spool(len(split.images), settings.home)) as spool:
            spool.fill(_checked_features(source, spec_of_missing, split, provenance, progress))
            stage = f"Readouts of {spec.model}"
            for name in missing:
                heartbeat = _repeating(progress, stage, len(found), len(readouts))
                readout = _fit(spool.read(name), split, options, settings.device, heartbeat)
                _remember(memo, key_of(analysis, name), readout, scored)
                found[name] = readout
            progress(stage, len(found), len(readouts))

    layers = [
        LayerScores(
            layer,
            found[layer.name],
            {seed: found[_resampled(layer, spec, seed)] for seed in unit_seeds},
        )
        for layer in info.layers
    ]
    return ModelScores(provenance, layers, split.leakage, split.notes + _doubts(spec.model, found))


def _resampled(layer: LayerInfo, spec: FeatureSpec, seed: int) -> str:
    """The name under which to ask for this layer with another seed."""
    name, _, own_seed = layer.name.partition("@")
    whole = isinstance(spec.units, str) or math.prod(layer.shape) <= spec.units
    return layer.name if whole or seed == int(own_seed or spec.seed) else f"{name}@{seed}"


def _checked_features(
    source: FeatureSource,
    spec: FeatureSpec,
    split: Split,
    provenance: Provenance,
    progress: Progress,
) -> Iterator[dict[str, Floats]]:
    """Makes sure that every row is that of the image and the weights that the key names."""
    stage, done = f"Features of {spec.model}", 0
    progress(stage, 0, len(split.images))
    for batch in source.features(split.images, spec):
        expected = [image.sha256 for image in split.images[done : done + len(batch.digests)]]
        if batch.digests != expected or batch.provenance != provenance:
            break
        for layer, features in batch.features.items():
            if (broken := np.flatnonzero(~np.isfinite(features).all(axis=1))).size:
                raise InputError(
                    f"The layer {layer!r} of {spec.model!r} is infinite or not a number for "
                    f"{batch.names[broken[0]]!r}. Check its weights, or set "
                    "HOWDEEP_PRECISION=float32."
                )
        yield batch.features
        done += len(expected)
        progress(stage, done, len(split.images))
    if done != len(split.images):
        raise ConflictError(
            f"The images or the weights of {spec.model!r} changed meanwhile. Run it again."
        )


def _fit(
    features: Floats, split: Split, options: ReadoutOptions, device: str, heartbeat: Heartbeat
) -> Readout:
    images = Sample(features, split.is_target, split.groups)
    # Every layer and model gets the same folds, so that their curves differ by features alone.
    random = np.random.RandomState(options.fold_seed)
    if split.stimuli == len(features):
        return cross_fit(images, options, random, device, heartbeat)
    stimuli, training = images[: split.stimuli], images[split.stimuli :]
    return train_and_score(training, stimuli, options, random, device, heartbeat)


def _repeating(progress: Progress, stage: str, done: int, total: int) -> Heartbeat:
    """Reports at once and then twice a second, which is the caller's chance to cancel."""
    due = 0.0

    def heartbeat() -> None:
        nonlocal due
        if time.monotonic() >= due:
            progress(stage, done, total)
            due = time.monotonic() + 0.5

    return heartbeat


def _remember(memo: Memo, key: str, readout: Readout, stimuli: list[str]) -> None:
    lists = {"scores": readout.scores.tolist(), "shuffled": readout.shuffled.tolist()}
    memo.put(key, [stimuli, asdict(readout) | lists])


def _recall(memo: Memo, key: str, stimuli: list[str]) -> Readout | None:
    known, stored = memo.get(key) or ([], dict[str, Any]())
    row_of = {stimulus: row for row, stimulus in enumerate(known)}
    if not row_of.keys() >= set(stimuli):
        return None
    rows = range(len(known)) if known == stimuli else [row_of[it] for it in stimuli]
    return Readout(**stored | {key: np.array(stored[key])[rows] for key in ("scores", "shuffled")})


def _doubts(model: str, readouts: dict[str, Readout]) -> list[str]:
    faults = {
        "No unit varies across the training images, so all scores are zero": [
            name for name, readout in readouts.items() if not readout.scores.any()
        ],
        "The solver did not converge, so the scores are approximate (try a smaller --c-grid)": [
            name for name, readout in readouts.items() if not readout.converged
        ],
        "Accuracy still rose at the edge of the widened grid of C (extend --c-grid)": [
            name for name, readout in readouts.items() if readout.at_edge
        ],
    }
    return [f"{fault}: {model}, {listing(names)}." for fault, names in faults.items() if names]
