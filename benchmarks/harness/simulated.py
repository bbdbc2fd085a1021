"""Simulated features with a network layer's traits, for sizes at which no real set is at hand."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from howdeep_analysis.agreement.correlations import ScoredImages
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.scoring.model_scores import score_model
from howdeep_analysis.scoring.split import LabelledImages, split_images
from howdeep_analysis.scoring.stored import readout_memo
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.contract.features import FeatureBatch, LayerInfo, ModelInfo, Provenance
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec, InputFormat, LayerRef
from howdeep_proto.progress import silent

_FACTORS = 512


class SimulatedLayer:
    """Rectified, mostly silent units that share factors with a power-law spectrum.

    At the default separation a readout gets about 93% right, as on VGG16's conv5_2.
    """

    def __init__(self, seed: int, units: int = 4096, separation: float = 3.5) -> None:
        self.units = units
        self._random = np.random.default_rng(seed)
        scales = np.arange(1, _FACTORS + 1, dtype=np.float32) ** -0.5
        scales /= np.linalg.norm(scales)
        self._mixing = self._noise(_FACTORS, units) * scales[:, None]
        difference = self._noise(1, _FACTORS) * scales
        self._difference = difference * (separation / np.linalg.norm(difference))

    def features(self, is_target: NDArray[np.bool_]) -> Floats:
        sides = is_target[:, None].astype(np.float32) - 0.5
        return self._around(sides * self._difference)

    def class_features(self, answers: Indices) -> Floats:
        """Of many classes, each two of which lie about as far apart as the two of `features`."""
        signs = np.random.default_rng(0).choice(np.float32([-1, 1]), (answers.max() + 1, _FACTORS))
        return self._around(signs[answers] * self._difference * 0.5**0.5)

    def _around(self, means: Floats) -> Floats:
        factors = self._noise(*means.shape) + means
        features: Floats = factors @ self._mixing
        features += self._noise(*features.shape) - 0.5
        return np.maximum(features, 0, out=features)

    def _noise(self, *shape: int) -> Floats:
        return self._random.standard_normal(shape, dtype=np.float32)


class SimulatedSource:
    """The part of a FeatureSource that scoring uses. Features follow an image's folder."""

    def __init__(self, layers: dict[str, SimulatedLayer]) -> None:
        self.layers = layers

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        asked = [LayerRef.parse(name, "all", 0).name for name in layers]
        described = tuple(
            LayerInfo(name=name, shape=(layer.units,), depth=position / len(self.layers))
            for position, (name, layer) in enumerate(self.layers.items(), 1)
            if name in asked or not asked
        )
        return ModelInfo(name=model, source="simulated", input=InputFormat(), layers=described)

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        return Provenance(
            model=model, weights_sha256="", engine="", device="", precision="", decoder=""
        )

    def trained_on(self, model: str) -> list[str]:
        return []

    def features(self, images: Sequence[ImageFile], spec: FeatureSpec) -> Iterator[FeatureBatch]:
        for start in range(0, len(images), 256):
            batch = images[start : start + 256]
            is_target = np.array([image.label == "target" for image in batch])
            yield FeatureBatch(
                self.provenance(spec.model),
                names=[image.name for image in batch],
                digests=[image.sha256 for image in batch],
                cached=[False] * len(batch),
                features={
                    name: self.layers[spec.layer_ref(name).name].features(is_target)[
                        :, : spec.units
                    ]
                    for name in spec.layers
                },
            )


def write_images(folder: Path, count: int, seed: int) -> LabelledImages:
    """Small unrelated pictures of smooth noise; every other one is a target."""
    random, is_target = np.random.default_rng(seed), np.arange(count) % 2 == 0
    images = []
    for index, target in enumerate(is_target):
        name = f"{'target' if target else 'other'}/{index}.jpg"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        noise = random.integers(0, 256, (12, 12, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((48, 48)).save(folder / name)
        images.append(ImageFile(name, folder / name))
    return LabelledImages(images, is_target.astype(int))


def fixed_scores(names, answers, scores, families=None) -> ScoredImages:
    """Scores that no readout gave, so that only images and people vary."""
    scores, families = (
        np.asarray(scores, float),
        np.arange(len(names)) if families is None else families,
    )
    return ScoredImages(
        names, np.asarray(answers, int), families, scores, Contrasts.none(*scores.shape)
    )


def score_images(source, spec, stimuli, training, options, settings, progress=silent):
    """The split and the scores, as an analysis makes them."""
    split = split_images(stimuli, training, options, readout_memo(settings), progress)
    return split, score_model(source, spec, split, options, settings, progress)
