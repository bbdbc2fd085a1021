from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FeaturesReply(_message.Message):
    __slots__ = ("provenance", "images", "layers", "failures")
    PROVENANCE_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    provenance: Provenance
    images: _containers.RepeatedCompositeFieldContainer[Image]
    layers: _containers.RepeatedCompositeFieldContainer[Layer]
    failures: _containers.RepeatedCompositeFieldContainer[Failure]
    def __init__(self, provenance: _Optional[_Union[Provenance, _Mapping]] = ..., images: _Optional[_Iterable[_Union[Image, _Mapping]]] = ..., layers: _Optional[_Iterable[_Union[Layer, _Mapping]]] = ..., failures: _Optional[_Iterable[_Union[Failure, _Mapping]]] = ...) -> None: ...

class Provenance(_message.Message):
    __slots__ = ("model", "weights_sha256", "engine", "device", "precision", "decoder", "note", "identity", "weights")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_SHA256_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DECODER_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    IDENTITY_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    model: str
    weights_sha256: str
    engine: str
    device: str
    precision: str
    decoder: str
    note: str
    identity: str
    weights: str
    def __init__(self, model: _Optional[str] = ..., weights_sha256: _Optional[str] = ..., engine: _Optional[str] = ..., device: _Optional[str] = ..., precision: _Optional[str] = ..., decoder: _Optional[str] = ..., note: _Optional[str] = ..., identity: _Optional[str] = ..., weights: _Optional[str] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("name", "sha256", "cached")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    CACHED_FIELD_NUMBER: _ClassVar[int]
    name: str
    sha256: str
    cached: bool
    def __init__(self, name: _Optional[str] = ..., sha256: _Optional[str] = ..., cached: _Optional[bool] = ...) -> None: ...

class Layer(_message.Message):
    __slots__ = ("name", "units", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    UNITS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    units: int
    values: bytes
    def __init__(self, name: _Optional[str] = ..., units: _Optional[int] = ..., values: _Optional[bytes] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("index", "name", "sha256", "error", "not_cached")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    NOT_CACHED_FIELD_NUMBER: _ClassVar[int]
    index: int
    name: str
    sha256: str
    error: str
    not_cached: bool
    def __init__(self, index: _Optional[int] = ..., name: _Optional[str] = ..., sha256: _Optional[str] = ..., error: _Optional[str] = ..., not_cached: _Optional[bool] = ...) -> None: ...
