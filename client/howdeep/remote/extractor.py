"""A `FeatureSource` that is a running extractor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import numpy as np

from howdeep.remote.connection import Connection
from howdeep_proto.contract import wire
from howdeep_proto.contract.features import (
    Failure,
    FeatureBatch,
    ModelInfo,
    ModelSummary,
    Provenance,
)
from howdeep_proto.contract.uploads import Upload, images_per_request, stream_requests
from howdeep_proto.errors import ConflictError, NotFoundError
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec

_IMAGES_PER_REQUEST = {"cpu": 32, "gpu": 256}


class RemoteExtractor:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _about(self, model: str, part: str = "", layers: Sequence[str] = ()) -> Any:
        if not model.strip(".") or "/" in model:  # A URL would lose these.
            raise NotFoundError(f"There is no model {model!r}. `howdeep models` lists them.")
        path = f"/models/{quote(model, safe='')}{part}"
        query = {"layers": ",".join(layers)} if layers else None
        return self._connection.json("GET", path, params=query)

    def models(self, everything: bool = False) -> list[ModelSummary]:
        reply = self._connection.json("GET", "/models", params={"all": everything})
        return [ModelSummary(**model) for model in reply["models"]]

    def describe(self, model: str, layers: Sequence[str] = ()) -> ModelInfo:
        return ModelInfo(**self._about(model, layers=layers))

    def provenance(self, model: str, layers: Sequence[str] = ()) -> Provenance:
        return Provenance(**self._about(model, "/provenance", layers))

    def trained_on(self, model: str) -> list[str]:
        return list(self._about(model, "/trained-on")["fingerprints"])

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        on_cpu = self.provenance(spec.model, spec.layers).device == "cpu"
        most = _IMAGES_PER_REQUEST["cpu" if on_cpu else "gpu"]
        per_request = images_per_request(self.describe(spec.model, spec.layers), spec, most)
        return stream_requests(
            images, per_request, lambda chunk: self._fetch(chunk, spec, skip_bad)
        )

    def _fetch(self, uploads: list[Upload], spec: FeatureSpec, skip_bad: bool) -> FeatureBatch:
        """Asks by digest, then sends the files that the server lacks, each once."""
        refusal = next((upload.refusal for upload in uploads if upload.refusal), None)
        if refusal and not skip_bad:
            raise refusal
        distinct = {upload.sha256: upload for upload in reversed(uploads) if not upload.refusal}
        digests = ",".join(reversed(distinct)) or "0" * 64
        replies = [self._post(spec, skip_bad, [("digests", (None, digests))])]
        lacking = [distinct[f.sha256] for f in replies[0].failures if f.sha256 in distinct]
        if lacking:
            files = [("images", (upload.name, upload.data)) for upload in lacking]
            replies.append(self._post(spec, skip_bad, files))
        return _joined(uploads, replies)

    def _post(self, spec: FeatureSpec, skip_bad: bool, parts: list[Any]) -> FeatureBatch:
        fields = spec.model_dump(exclude_defaults=True) | {"skip_bad": skip_bad}
        if spec.layers:
            fields["layers"] = ",".join(spec.layers)
        reply = self._connection.request(
            "POST", "/features", data=fields, files=parts, headers={"Accept": wire.PROTOBUF}
        )
        return wire.from_protobuf(reply.content)

    def close(self) -> None:
        self._connection.close()


def _joined(uploads: list[Upload], replies: list[FeatureBatch]) -> FeatureBatch:
    """One batch in the order of `uploads`, matched by digest."""
    errors = {failure.sha256: failure.error for failure in replies[-1].failures}
    replies = [reply for reply in replies if reply.names] or replies[-1:]
    first = replies[0]
    if first.provenance != replies[-1].provenance:
        raise ConflictError("The extractor's set-up changed during a request. Run again.")
    digests = [digest for reply in replies for digest in reply.digests]
    if len(replies) == 1 and digests == [upload.sha256 for upload in uploads]:
        return replace(first, names=[upload.name for upload in uploads], failures=[])
    cached = [flag for reply in replies for flag in reply.cached]
    row_of = {digest: row for row, digest in enumerate(digests)}
    rows = [row_of[upload.sha256] for upload in uploads if upload.sha256 in row_of]
    return FeatureBatch(
        first.provenance,
        [upload.name for upload in uploads if upload.sha256 in row_of],
        [digests[row] for row in rows],
        [cached[row] for row in rows],
        {
            layer: np.concatenate([reply.features[layer] for reply in replies])[rows]
            for layer in first.features
        },
        [
            Failure(index, upload.name, upload.sha256, str(upload.refusal or errors[upload.sha256]))
            for index, upload in enumerate(uploads)
            if upload.sha256 not in row_of
        ],
    )
