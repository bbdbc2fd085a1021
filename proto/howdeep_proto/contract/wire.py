"""A batch of features as JSON or protobuf."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import orjson

from howdeep_proto.arrays import Floats, raw_bytes
from howdeep_proto.byte_parts import Part
from howdeep_proto.contract import features_pb2
from howdeep_proto.contract.features import Failure, FeatureBatch, Provenance
from howdeep_proto.contract.protobuf_fields import FieldReader, field_head
from howdeep_proto.message import Message

JSON, NPZ, PROTOBUF = "application/json", "application/x-npz", "application/x-protobuf"

_VALUES_PER_JSON_PART = 2**14
_LAYERS_FIELD = features_pb2.FeaturesReply.LAYERS_FIELD_NUMBER
_VALUES_FIELD = features_pb2.Layer.VALUES_FIELD_NUMBER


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


def to_json(batch: FeatureBatch) -> Iterator[Part]:
    """Parts to send one after another. Each is made when it is asked for."""
    yield b'{"provenance":%b,"images":[' % orjson.dumps(
        batch.provenance.model_dump(exclude_none=True)
    )
    failures = {failure.index: failure for failure in batch.failures}
    rows = iter(range(len(batch.names)))
    for index in range(len(batch.names) + len(failures)):
        yield b"," if index else b""
        if index in failures:
            entry = asdict(failures[index]) | {"cached": False}
            del entry["index"]
            yield orjson.dumps(entry)
        else:
            yield from _json_image(batch, next(rows))
    yield b"]}"


def _json_image(batch: FeatureBatch, row: int) -> Iterator[Part]:
    about = {"name": batch.names[row], "sha256": batch.digests[row], "cached": batch.cached[row]}
    yield orjson.dumps(about).removesuffix(b"}") + b',"features":{'
    for position, (layer, values) in enumerate(batch.features.items()):
        yield b"%b%b:[" % (b"," if position else b"", orjson.dumps(layer))
        for start in range(0, values.shape[1], _VALUES_PER_JSON_PART):
            some = values[row, start : start + _VALUES_PER_JSON_PART]
            yield b"," if start else b""
            yield orjson.dumps(some, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        yield b"]"
    yield b"}}"


def to_protobuf(batch: FeatureBatch) -> list[Part]:
    """Parts to send one after another. The values are views of the batch's arrays."""
    head = features_pb2.FeaturesReply(
        provenance=batch.provenance.model_dump(),
        images=[
            {"name": name, "sha256": digest, "cached": cached}
            for name, digest, cached in zip(batch.names, batch.digests, batch.cached, strict=True)
        ],
        failures=[asdict(failure) for failure in batch.failures],
    )
    parts: list[Part] = [head.SerializeToString()]
    for name, array in batch.features.items():
        values = raw_bytes(array)
        layer = features_pb2.Layer(name=name, units=array.shape[1]).SerializeToString()
        layer += field_head(_VALUES_FIELD, len(values))
        parts += [field_head(_LAYERS_FIELD, len(layer) + len(values)) + layer, values]
    return parts


def from_protobuf(body: bytes | Iterable[bytes], stated_length: int = 0) -> FeatureBatch:
    """From a whole reply, or its parts as they arrive. Values go straight into their arrays.

    With a `stated_length` the arrays share one block, which the system provides much faster.
    """
    reader = FieldReader([body] if isinstance(body, bytes) else body)
    room = np.empty(stated_length // 4, np.float32)
    head, layers = [], []
    for field in reader.fields():
        if field.number == _LAYERS_FIELD:
            layer, values = _read_layer(reader, field.size, room)
            layers.append((layer, values))
            room = room[len(values) :]
        else:
            head += [field.head, reader.read(field.size)]
    reply = features_pb2.FeaturesReply.FromString(b"".join(head))
    return FeatureBatch(
        Provenance(**{field.name: value for field, value in reply.provenance.ListFields()}),
        [image.name for image in reply.images],
        [image.sha256 for image in reply.images],
        [image.cached for image in reply.images],
        {layer.name: values.reshape(len(reply.images), layer.units) for layer, values in layers},
        [Failure(f.index, f.name, f.sha256, f.error, f.not_cached) for f in reply.failures],
    )


def _read_layer(reader: FieldReader, size: int, room: Floats) -> tuple[features_pb2.Layer, Floats]:
    head, values = [], np.empty(0, np.float32)
    for field in reader.fields(size):
        if field.number == _VALUES_FIELD:
            count = field.size // 4
            values = room[:count] if count <= len(room) else np.empty(count, np.float32)
            reader.read_into(raw_bytes(values))
        else:
            head += [field.head, reader.read(field.size)]
    return features_pb2.Layer.FromString(b"".join(head)), values
