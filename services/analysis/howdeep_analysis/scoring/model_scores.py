"""From a source of features and labelled images to each layer's decision scores."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from howdeep_analysis.readout.layer_scores import Examples, Readout, cross_fit, train_and_score
from howdeep_analysis.readout.solver import Heartbeat
from howdeep_analysis.scoring.leakage import refuse_seen_stimuli
from howdeep_analysis.scoring.split import LabelledImages, Split, split_images
from howdeep_analysis.scoring.spool import Spool
from howdeep_analysis.scoring.stored import StoredReadouts
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import LayerInfo, Provenance
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import ConflictError, InputError, listing
from howdeep_proto.files.memo import Memo
from howdeep_proto.options.features import FeatureSpec, LayerRef, Preprocessing
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Progress, silent
from howdeep_proto.settings import Settings


@dataclass(frozen=True)
class LayerScores:
    layer: LayerInfo
    readouts: list[Readout]
    """One per sample of units. A layer that is kept whole repeats its only one."""


@dataclass(frozen=True)
class ModelScores:
    provenance: Provenance
    layers: list[LayerScores]
    """In the order in which they run."""
    seeds: list[int]
    """Of the samples of units. There is only one if every layer is kept whole."""
    split: Split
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
    other_seeds: Sequence[int] = (),
) -> ModelScores:
    """Scores the stimuli at every layer of `spec`, and again for each of `other_seeds`.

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
    recipe = [provenance.numerics, info.input.model_dump(), spec.part(Preprocessing).model_dump()]
    stored = StoredReadouts(memo, split, [*recipe, options.model_dump()])

    samples = {layer: _samples_of(layer, spec, other_seeds) for layer in info.layers}
    wanted = list(dict.fromkeys(chain(*samples.values())))
    found = {ref: readout for ref in wanted if (readout := stored.get(ref))}
    if missing := [ref for ref in wanted if ref not in found]:
        request = _request(source, spec, provenance, missing, wanted)
        with closing(Spool(len(split.images), settings.home)) as spool:
            spool.fill(_checked_features(source, request, split, provenance, progress))
            stage = f"Readouts of {spec.model}"
            for ref in missing:
                heartbeat = _repeating(progress, stage, len(found), len(wanted))
                found[ref] = _fit(spool.read(str(ref)), split, options, settings.device, heartbeat)
                stored.put(ref, found[ref])
            progress(stage, len(found), len(wanted))

    layers = [LayerScores(layer, [found[ref] for ref in refs]) for layer, refs in samples.items()]
    seeds = [spec.seed, *other_seeds] if len(wanted) > len(layers) else [spec.seed]
    return ModelScores(provenance, layers, seeds, split, split.notes + _doubts(spec.model, layers))


def _samples_of(layer: LayerInfo, spec: FeatureSpec, other_seeds: Sequence[int]) -> list[LayerRef]:
    asked = {ref.name: ref for ref in map(spec.layer_ref, spec.layers)}
    first = asked.get(layer.name) or spec.layer_ref(layer.name)
    if not first.is_sample_of(layer.shape):
        return [replace(first, seed=0)] * (1 + len(other_seeds))
    return [first, *(replace(first, seed=seed) for seed in other_seeds)]


def _request(
    source: FeatureSource,
    spec: FeatureSpec,
    provenance: Provenance,
    missing: list[LayerRef],
    wanted: list[LayerRef],
) -> FeatureSpec:
    """Asks for the missing layers alone, unless another engine would then serve them."""
    layers = tuple(map(str, missing))
    if source.provenance(spec.model, layers).numerics != provenance.numerics:
        layers = tuple(map(str, wanted))
    return spec.model_copy(update={"layers": layers})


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
        if batch.digests != expected or batch.provenance.numerics != provenance.numerics:
            break
        for layer, features in batch.features.items():
            if (broken := np.flatnonzero(~np.isfinite(features).all(axis=1))).size:
                raise InputError(
                    f"The layer {spec.layer_ref(layer).name!r} of {spec.model!r} is infinite or "
                    f"not a number for {batch.names[broken[0]]!r}. Check its weights, or set "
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
    images = Examples(features, split.answers, split.groups)
    # Every layer and model gets the same folds, so that their curves differ by features alone.
    random = np.random.RandomState(options.fold_seed)
    if split.is_cross_fitted:
        return cross_fit(images, options, random, device, heartbeat)
    stimuli, training = images[: split.stimuli], images[split.training]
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


def _doubts(model: str, layers: list[LayerScores]) -> list[str]:
    faults: dict[str, Callable[[Readout], bool]] = {
        "No unit varies across the training images, so all scores are zero": (
            lambda readout: not readout.scores.any()
        ),
        "The solver did not converge, so the scores are approximate (try a smaller --c-grid)": (
            lambda readout: not readout.converged
        ),
        "Accuracy still rose at the edge of the widened grid of C (extend --c-grid)": (
            lambda readout: readout.at_edge
        ),
    }
    return [
        f"{fault}: {model}, {listing(names)}."
        for fault, applies in faults.items()
        if (names := [it.layer.name for it in layers if any(map(applies, it.readouts))])
    ]
