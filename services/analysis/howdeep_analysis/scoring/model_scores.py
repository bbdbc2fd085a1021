"""From a source of features and labelled images to each layer's decision scores."""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np

from howdeep_analysis.readout.layer_scores import Readout
from howdeep_analysis.readout.replicates import PAIRS, Replicates
from howdeep_analysis.readout.solver import Heartbeat
from howdeep_analysis.scoring.fitting import Fitter
from howdeep_analysis.scoring.leakage import refuse_seen_stimuli
from howdeep_analysis.scoring.split import Split
from howdeep_analysis.scoring.spool import Spool
from howdeep_analysis.scoring.stored import StoredReadouts, readout_memo
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import LayerInfo, Provenance
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import ConflictError, InputError, TooLargeError, listing
from howdeep_proto.limits import MAX_LAYERS_PER_REQUEST
from howdeep_proto.options.features import FeatureSpec, LayerRef, Preprocessing
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Progress, silent
from howdeep_proto.settings import Settings


@dataclass(frozen=True)
class LayerScores:
    layer: LayerInfo
    is_sampled: bool
    replicates: Replicates

    @cached_property
    def readout(self) -> Readout:
        return self.replicates.mean()


@dataclass(frozen=True)
class ModelScores:
    provenance: Provenance
    layers: list[LayerScores]
    """In the order in which they run."""
    notes: list[str]
    """Sentences for the user. They are not logged here."""


def score_model(
    source: FeatureSource,
    spec: FeatureSpec,
    split: Split,
    options: ReadoutOptions,
    settings: Settings,
    progress: Progress = silent,
    pairs: int = PAIRS,
) -> ModelScores:
    """Scores the stimuli at every layer of `spec`, from one pass over the images.

    Each layer is stored as it is finished, and only those that are not stored are fetched.
    `pairs` of half-size refits serve the intervals, so 0 will do where none is needed.
    """
    info = source.describe(spec.model, spec.layers, spec.size)
    provenance = source.provenance(spec.model, spec.layers, spec.size)
    memo, near = readout_memo(settings), options.copies == "near"
    stimuli = split.images[: split.stimuli]
    refuse_seen_stimuli(spec.model, source.trained_on(spec.model), stimuli, near, memo, progress)
    recipe = [provenance.numerics, spec.part(Preprocessing).model_dump()]
    stored = StoredReadouts(memo, split, [*recipe, options.model_dump(), pairs])

    samples = {layer: _samples_of(layer, spec, options.unit_samples) for layer in info.layers}
    found = {layer: fits for layer, refs in samples.items() if (fits := stored.get(refs[0]))}
    if missing := {layer: refs for layer, refs in samples.items() if layer not in found}:
        request = _request(source, spec, provenance, missing.values(), samples.values())
        with closing(Spool(len(split.images), settings.home)) as spool:
            spool.fill(_checked_features(source, request, split, provenance, progress))
            stage = f"Readouts of {spec.model}"
            fitter = Fitter(
                split.answers, split.groups, split.stimuli, options, settings.device, pairs
            )
            heartbeat = _repeating(progress, stage, found, len(samples))
            with closing(fitter.fit_layers(missing, spool, heartbeat)) as fitted:
                for layer, replicates in fitted:
                    found[layer] = replicates
                    stored.put(missing[layer][0], replicates)
            progress(stage, len(found), len(samples))

    layers = [
        LayerScores(layer, refs[0].is_sample_of(layer.shape), found[layer])
        for layer, refs in samples.items()
    ]
    return ModelScores(provenance, layers, _doubts(spec.model, layers))


def _samples_of(layer: LayerInfo, spec: FeatureSpec, count: int) -> list[LayerRef]:
    asked = {ref.name: ref for ref in map(spec.layer_ref, spec.layers)}
    first = asked.get(layer.name) or spec.layer_ref(layer.name)
    if not first.is_sample_of(layer.shape):
        return [replace(first, seed=0)] * count
    return [first.replicate(number) for number in range(count)]


def _request(
    source: FeatureSource,
    spec: FeatureSpec,
    provenance: Provenance,
    missing: Iterable[list[LayerRef]],
    wanted: Iterable[list[LayerRef]],
) -> FeatureSpec:
    """Asks for the missing layers alone, unless another engine would then serve them."""
    few, every = (tuple(dict.fromkeys(map(str, chain(*refs)))) for refs in (missing, wanted))
    if len(every) > MAX_LAYERS_PER_REQUEST:
        raise TooLargeError(
            f"{spec.model!r} would need {len(every):,} samples of layers, over the limit of "
            f"{MAX_LAYERS_PER_REQUEST:,}. Name fewer --layers or lower --unit-samples."
        )
    same_numbers = source.provenance(spec.model, few, spec.size).numerics == provenance.numerics
    return spec.model_copy(update={"layers": few if same_numbers else every})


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


def _repeating(progress: Progress, stage: str, done: Sized, total: int) -> Heartbeat:
    """Reports when `done` grows and twice a second, which is the caller's chance to cancel."""
    due, reported = 0.0, -1

    def heartbeat() -> None:
        nonlocal due, reported
        if time.monotonic() >= due or len(done) > reported:
            progress(stage, len(done), total)
            due, reported = time.monotonic() + 0.5, len(done)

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
        if (names := [it.layer.name for it in layers if applies(it.readout)])
    ]
