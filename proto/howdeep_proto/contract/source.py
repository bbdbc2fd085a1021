"""The one interface through which features are taken, in this process or over HTTP."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from howdeep_proto.contract.features import FeatureBatch, ModelInfo, ModelSummary, Provenance
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec


class FeatureSource(Protocol):
    def models(self, everything: bool = False) -> list[ModelSummary]:
        """The paper's models and the user's own; `everything` adds timm's and torchvision's."""

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        """The model with these layers (by default, its usual ones) in the order that they run."""

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        """What `features` would report for these layers. Runs no network."""

    def trained_on(self, model: str) -> list[str]:
        """Fingerprints of the images on which `howdeep finetune` trained it; else empty."""

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        """Batches in the order of `images`, a bounded number of them in memory at a time.

        A bad image raises an error that names it, or with `skip_bad` is listed in `failures`.
        """

    def close(self) -> None: ...
