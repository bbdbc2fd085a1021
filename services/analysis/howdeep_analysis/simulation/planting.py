"""The readouts that simulated observers go by. They must not be those of the analysis."""

import math

import numpy as np

from howdeep_analysis.scoring.model_scores import LayerScores, score_model
from howdeep_analysis.scoring.split import Split
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import InputError
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import Progress
from howdeep_proto.settings import Settings

MOST_UNITS = 1024
_FOLDS = 2
"""So that an observers' readout has seen only half of what the analysis learns from."""


def plant(
    source: FeatureSource,
    spec: FeatureSpec,
    split: Split,
    seed: int,
    count: int,
    settings: Settings,
    progress: Progress,
) -> LayerScores:
    """`count` readouts of the one layer of `spec`, each with its own units and folds."""
    if len(spec.layers) != 1:
        raise InputError(f"--layer takes one layer. `howdeep layers {spec.model}` lists them.")
    [layer] = source.describe(spec.model, spec.layers, spec.size).layers
    # Never the whole layer, which is what the analysis reads of a small one.
    units = max(1, min(MOST_UNITS, math.prod(layer.shape) // 2))
    own_seed = int(np.random.default_rng(seed).integers(2**32))
    own_spec = spec.model_copy(update={"units": units, "seed": own_seed})
    options = ReadoutOptions(unit_samples=count, folds=_FOLDS, fold_seed=own_seed)
    [planted] = score_model(source, own_spec, split, options, settings, progress, pairs=0).layers
    if not planted.readout.scores.any():
        raise InputError(f"{layer.name!r} is the same for every image. Choose another --layer.")
    return planted
