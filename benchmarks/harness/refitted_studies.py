"""Whole studies on real features: each draws its own images and units, and fits its readouts."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness.pool import KEPT_UNITS, LAYERS, VIEWS, Pool
from benchmarks.harness.simulated import SimulatedSource
from howdeep_analysis.scoring.leakage import Leakage
from howdeep_analysis.scoring.model_scores import score_model
from howdeep_analysis.scoring.split import Split
from howdeep_proto.contract.features import FeatureBatch, LayerInfo, ModelInfo
from howdeep_proto.contract.sampling import sample_units
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec, InputFormat
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.settings import Settings


@dataclass(frozen=True)
class Design:
    stimuli: int
    training: tuple[int, ...] | None
    """Distractors and targets, or each of the pool's classes; None to cross-fit."""
    families: bool
    units: int = 256
    unit_samples: int = 4

    @property
    def classes(self) -> int:
        return len(self.training) if self.training else 2

    def __str__(self) -> str:
        training = "+".join(map(str, self.training[::-1])) if self.training else "cross"
        if self.classes > 2:
            training = f"{sum(self.training)}-{self.classes}-classes"
        usual = (self.units, self.unit_samples) == (256, 4)
        units = "" if usual else f"-{self.unit_samples}x{self.units}"
        return f"{self.stimuli}-{training}{'-families' * self.families}{units}"


class PoolSource(SimulatedSource):
    """Serves the pool's features. An image is named `photograph/view`."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def describe(self, model, layers=(), size=None):
        described = [
            LayerInfo(name=name, shape=(KEPT_UNITS,), depth=position / len(LAYERS))
            for position, name in enumerate(LAYERS, 1)
        ]
        return ModelInfo(name=model, source="pool", input=InputFormat(), layers=described)

    def features(self, images, spec):
        names, digests = [it.name for it in images], [it.sha256 for it in images]
        photographs, views = np.array([name.split("/") for name in names], int).T
        whole = dict(zip(LAYERS, self._pool.features[:, photographs, views], strict=True))
        features = {}
        for name in spec.layers:
            ref = spec.layer_ref(name)
            units = sample_units(ref.name, KEPT_UNITS, ref.units, ref.seed)
            features[name] = whole[ref.name].take(units, axis=1).astype(np.float32)
        yield FeatureBatch(self.provenance(spec.model), names, digests, [], features)


def fitted_study(pool: Pool, design: Design, number: int, folder: Path) -> dict[str, np.ndarray]:
    """The stimuli's `photographs`, `views` and `answers`, and per layer their `scores`, those of
    each sample of units alone, of the `halves` and of `shuffled` labels. Of many classes, also
    the `margins` behind the first three. Kept under `folder`.
    """
    path = folder / str(design) / f"{number}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".part.npz"), **_fit(pool, design, number))
        path.with_suffix(".part.npz").replace(path)
    with np.load(path) as arrays:
        return dict(arrays)


def _fit(pool: Pool, design: Design, number: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([number, *str(design).encode()])
    right_answers = pool.answers(design.classes)
    unused = [rng.permutation(np.flatnonzero(right_answers == it)) for it in range(design.classes)]
    copies, parts = VIEWS if design.families else 1, []
    for sizes in [
        (design.stimuli // design.classes,) * design.classes,
        *filter(None, [design.training]),
    ]:
        for side, size in enumerate(sizes):
            taken, unused[side] = np.split(unused[side], [-(-size // copies)])
            parts.append(taken.repeat(copies)[:size])
    photographs = np.concatenate(parts)
    views = (photographs + np.arange(len(photographs)) + rng.integers(VIEWS)) % VIEWS
    names = [f"{photograph}/{view}" for photograph, view in zip(photographs, views, strict=True)]
    images = [ImageFile(it, Path(), hashlib.sha256(it.encode()).hexdigest()) for it in names]
    answers, count = right_answers[photographs], design.stimuli
    split = Split(images, answers, photographs, count, Leakage([], []), [])

    seed, fold_seed = rng.integers(2**32, size=2).tolist()
    spec = FeatureSpec(model="resnet18", units=design.units, seed=seed)
    options = ReadoutOptions(fold_seed=fold_seed, unit_samples=design.unit_samples)
    with TemporaryDirectory() as home:
        layers = score_model(PoolSource(pool), spec, split, options, Settings(home=home)).layers
    scores = {
        "scores": [it.readout.scores for it in layers],
        "shuffled": [it.readout.shuffled for it in layers],
        "samples": [[each.scores for each in it.replicates.readouts] for it in layers],
        "halves": [it.replicates.halves for it in layers],
    }
    if design.classes > 2:
        scores["margins"] = [it.readout.margins for it in layers]
        scores["sample_margins"] = [[of.margins for of in it.replicates.readouts] for it in layers]
        scores["half_margins"] = [it.replicates.half_margins for it in layers]
    stimuli = {"photographs": photographs, "views": views, "answers": answers}
    return {name: np.array(rows, np.float32) for name, rows in scores.items()} | {
        name: column[:count] for name, column in stimuli.items()
    }
