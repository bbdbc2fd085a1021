"""A `FeatureSource` that is a running extractor."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import httpx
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
from howdeep_proto.contract.uploads import (
    CAPACITY_HEADER,
    Upload,
    images_per_request,
    requests_to_fill,
    stream_requests,
)
from howdeep_proto.errors import ConflictError, NotFoundError
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec

_CPU_CAPACITY, _GPU_CAPACITY = 32, 256
"""What an extractor is taken to work on at once, until it has said."""
_REMEMBERED_REPLIES = 200


class RemoteExtractor:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._repliers: deque[str] = deque(maxlen=_REMEMBERED_REPLIES)

    def _about(
        self, model: str, part: str = "", layers: Sequence[str] = (), size: int | None = None
    ) -> Any:
        in_path = model.replace("timm/", "timm:")
        if not in_path.strip(".") or "/" in in_path:  # A URL would lose these.
            raise NotFoundError(f"There is no model {model!r}. `howdeep models` lists them.")
        path = f"/models/{quote(in_path, safe='')}{part}"
        query = {"layers": ",".join(layers), "size": size}
        return self._connection.json("GET", path, params={k: v for k, v in query.items() if v})

    def models(self, everything: bool = False) -> list[ModelSummary]:
        reply = self._connection.json("GET", "/models", params={"all": everything})
        return [ModelSummary(**model) for model in reply["models"]]

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        return ModelInfo(**self._about(model, "", layers, size) | {"name": model})

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        return Provenance(**self._about(model, "/provenance", layers, size) | {"model": model})

    def trained_on(self, model: str) -> list[str]:
        return list(self._about(model, "/trained-on")["fingerprints"])

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        provenance = self.provenance(spec.model, spec.layers, spec.size)
        capacity = _CPU_CAPACITY if provenance.device == "cpu" else _GPU_CAPACITY
        model = self.describe(spec.model, spec.layers, spec.size)
        per_request = images_per_request(model, spec, capacity)

        def request(uploads: list[Upload]) -> FeatureBatch:
            no_rows = FeatureBatch(provenance, [], [], [], {})
            return _joined(uploads, self._fetch(uploads, spec, skip_bad) or [no_rows])

        def in_flight() -> int:
            """Enough for every extractor that has lately answered at this address."""
            capacities = [int(replier.split()[1]) for replier in set(self._repliers)]
            return sum(map(requests_to_fill, capacities or [capacity]))

        return stream_requests(images, per_request, request, in_flight)

    def _fetch(
        self, uploads: list[Upload], spec: FeatureSpec, skip_bad: bool
    ) -> list[FeatureBatch]:
        """Asks by digest, then sends the files that the server lacks, each once."""
        readable: dict[str, Upload] = {}
        for upload in uploads:
            if not upload.refusal:
                readable.setdefault(upload.sha256, upload)
            elif not skip_bad:
                raise upload.refusal
        if not readable:
            return []
        cached = self._post(spec, skip_bad, [("digests", (None, ",".join(readable)))])
        lacking = [readable[failure.sha256] for failure in cached.failures]
        files = [("images", (upload.name, upload.data)) for upload in lacking]
        return [cached, self._post(spec, skip_bad, files)] if files else [cached]

    def _post(self, spec: FeatureSpec, skip_bad: bool, parts: list[Any]) -> FeatureBatch:
        fields = spec.model_dump(exclude_defaults=True) | {"skip_bad": skip_bad}
        if spec.layers:
            fields["layers"] = ",".join(spec.layers)

        def read(reply: httpx.Response) -> FeatureBatch:
            if replier := reply.headers.get(CAPACITY_HEADER):
                self._repliers.append(replier)
            return read_batch(reply)

        # Kubernetes shares out connections, not requests, among the extractors of an address.
        headers = {"Accept": wire.PROTOBUF, "Connection": "close"}
        return self._connection.streamed(
            read, "POST", "/features", data=fields, files=parts, headers=headers
        )

    def close(self) -> None:
        self._connection.close()


def read_batch(reply: httpx.Response) -> FeatureBatch:
    return wire.from_protobuf(reply.iter_bytes(), int(reply.headers.get("content-length", 0)))


def _joined(uploads: list[Upload], replies: list[FeatureBatch]) -> FeatureBatch:
    """One batch in the order of `uploads`, matched by digest."""
    errors = {failure.sha256: failure.error for failure in replies[-1].failures}
    replies = [reply for reply in replies if reply.names] or replies[-1:]
    first = replies[0]
    if first.provenance.numerics != replies[-1].provenance.numerics:
        raise ConflictError("The extractor's set-up changed during a request. Run again.")
    digests = [digest for reply in replies for digest in reply.digests]
    if len(replies) == 1 and digests == [upload.sha256 for upload in uploads]:
        return replace(first, names=[upload.name for upload in uploads], failures=[])
    was_cached = [flag for reply in replies for flag in reply.cached]
    row_of = {digest: row for row, digest in enumerate(digests)}
    served = [upload for upload in uploads if upload.sha256 in row_of]
    rows = [row_of[upload.sha256] for upload in served]
    features = {
        layer: np.concatenate([reply.features[layer] for reply in replies])[rows]
        for layer in first.features
    }
    failures = [
        Failure(index, upload.name, upload.sha256, str(upload.refusal or errors[upload.sha256]))
        for index, upload in enumerate(uploads)
        if upload.sha256 not in row_of
    ]
    names, digests = [it.name for it in served], [it.sha256 for it in served]
    cached = [was_cached[row] for row in rows]
    return FeatureBatch(first.provenance, names, digests, cached, features, failures)
