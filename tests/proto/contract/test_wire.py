"""Replies are written and read in parts. The formats' own libraries are the reference."""

import io
import json
import tracemalloc
import zipfile

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from howdeep_proto.byte_parts import PartsWriter, joining_small
from howdeep_proto.contract import features_pb2, wire
from howdeep_proto.contract.features import Failure, FeatureBatch, ModelInfo, Provenance
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.feature_files.writing import Rows, npz_reply
from howdeep_proto.options.features import FeatureSpec

PROVENANCE = Provenance(
    model="m", weights_sha256="0", engine="e", device="cpu", precision="float32", decoder="1"
)


def batch_of(images, widths=(1, 32, 40_000), failed=()):
    random, names = np.random.default_rng(0), [f'"é{i}' for i in range(images)]
    features = {f'"{width}': random.random((images, width), np.float32) for width in widths}
    failures = [Failure(index, "bad", "0", "It is damaged.") for index in failed]
    return FeatureBatch(PROVENANCE, names, names, [True] * images, features, failures)


def to_npz(batch):
    model = ModelInfo(name="m", source="", input=None, layers=())
    header = Header.of(FeatureSpec(model="m"), model, PROVENANCE)
    return npz_reply(header, Rows(batch.names, batch.features, batch.failures))


def in_parts(body, size):
    return (body[start : start + size] for start in range(0, len(body), size))


@pytest.mark.parametrize(("images", "failed"), [(3, ()), (2, (0, 2, 4)), (0, (0,))])
def test_each_format_holds_the_batch(images, failed):
    batch = batch_of(images, failed=failed)
    as_json, as_protobuf, as_npz = (
        b"".join(joining_small(write(batch))) for write in (wire.to_json, wire.to_protobuf, to_npz)
    )
    entries = wire.FeaturesReply(**json.loads(as_json)).images
    assert [index for index, entry in enumerate(entries) if entry.error] == list(failed)
    served = [entry for entry in entries if not entry.error]
    message, npz = features_pb2.FeaturesReply.FromString(as_protobuf), np.load(io.BytesIO(as_npz))
    assert [entry.name for entry in served] == list(npz["images"]) == batch.names
    lengths = 0, len(as_protobuf) // 2, len(as_protobuf)  # A proxy may drop it, or compress.
    read = [wire.from_protobuf(in_parts(as_protobuf, 9), length) for length in lengths]
    read.append(wire.from_protobuf(message.SerializeToString()))
    for layer, (name, values) in zip(message.layers, batch.features.items(), strict=True):
        assert (layer.name, layer.units, layer.values) == (name, values.shape[1], values.tobytes())
        assert np.float32([entry.features[name] for entry in served]).tobytes() == values.tobytes()
        assert all(np.array_equal(it[name], values) for it in (npz, *(r.features for r in read)))
    for again in read:
        assert (again.provenance, again.names) == (PROVENANCE, batch.names)
        assert again.failures == batch.failures


def test_a_zip_in_parts_is_the_zip_in_a_file():
    parts, whole = PartsWriter(), io.BytesIO()
    for file in (parts, whole):
        with zipfile.ZipFile(file, "w") as archive:
            for name in "ab":
                archive.writestr(zipfile.ZipInfo(name), name * 99)
    assert b"".join(parts.parts) == whole.getvalue()


def test_a_reply_that_is_cut_short_is_no_batch():
    with pytest.raises(DecodeError):
        wire.from_protobuf(b"".join(wire.to_protobuf(batch_of(1)))[:-4])


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [wire.to_json, wire.to_protobuf, to_npz])
def test_no_format_copies_a_whole_row(write):
    batch = batch_of(1, [2_000_000])
    assert peak_bytes(lambda: sum(map(len, joining_small(write(batch))))) < 2_000_000


def test_reading_takes_the_memory_of_the_arrays_alone():
    body = b"".join(wire.to_protobuf(batch_of(1, [2_000_000])))
    assert peak_bytes(lambda: wire.from_protobuf(in_parts(body, 2**16), len(body))) < 1.1 * len(
        body
    )
