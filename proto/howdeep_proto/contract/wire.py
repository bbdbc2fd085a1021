"""A batch of features as JSON or protobuf."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import orjson

from howdeep_proto.contract import features_pb2
from howdeep_proto.contract.features import Failure, FeatureBatch, Provenance
from howdeep_proto.message import Message

JSON, NPZ, PROTOBUF = "application/json", "application/x-npz", "application/x-protobuf"


class ImageReply(Message):
    name: str
    sha256: str
    cached: bool
    features: dict[str, list[float]] | None = None
    """Layer name -> values. Absent if the image failed."""
    error: str | None = None
    not_cached: bool | None = None
    """It was asked for by digest, and the server needs the file."""


class FeaturesReply(Message):
    """The shape of `to_json`, which bypasses it for speed."""

    provenance: Provenance
    images: list[ImageReply]
    """In the order of the request."""


def to_json(batch: FeatureBatch) -> bytes:
    images: list[dict[str, Any]] = [
        {
            "name": name,
            "sha256": batch.digests[row],
            "cached": batch.cached[row],
            "features": {layer: values[row] for layer, values in batch.features.items()},
        }
        for row, name in enumerate(batch.names)
    ]
    for failure in batch.failures:
        entry = asdict(failure) | {"cached": False}
        images.insert(entry.pop("index"), entry)
    reply = {"provenance": batch.provenance.model_dump(exclude_none=True), "images": images}
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)


def to_protobuf(batch: FeatureBatch) -> Iterator[bytes]:
    """Parts to send one after another: concatenated messages merge into one.

    A part per layer stays in the CPU's cache and needs no fresh memory from the system.
    """
    head = features_pb2.FeaturesReply(
        provenance=batch.provenance.model_dump(),
        images=[
            {"name": name, "sha256": digest, "cached": cached}
            for name, digest, cached in zip(batch.names, batch.digests, batch.cached, strict=True)
        ],
        failures=[asdict(failure) for failure in batch.failures],
    )
    yield head.SerializeToString()
    for name, values in batch.features.items():
        part = features_pb2.FeaturesReply()
        layer = part.layers.add(name=name, units=values.shape[1])
        layer.values = values.astype("<f4", copy=False).tobytes()
        yield part.SerializeToString()


def from_protobuf(body: bytes) -> FeatureBatch:
    reply = features_pb2.FeaturesReply.FromString(body)
    return FeatureBatch(
        Provenance(**{field.name: value for field, value in reply.provenance.ListFields()}),
        [image.name for image in reply.images],
        [image.sha256 for image in reply.images],
        [image.cached for image in reply.images],
        {
            layer.name: np.frombuffer(layer.values, "<f4").reshape(len(reply.images), layer.units)
            for layer in reply.layers
        },
        [Failure(f.index, f.name, f.sha256, f.error, f.not_cached) for f in reply.failures],
    )
