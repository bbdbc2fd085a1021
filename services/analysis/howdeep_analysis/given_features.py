"""A `FeatureSource` over features that the user gives in place of images and a model."""

from collections import Counter
from collections.abc import Iterator, Sequence

from howdeep_analysis.results import GivenFeatures
from howdeep_analysis.scoring.feature_rows import feature_rows, values_of, without_pictures
from howdeep_proto.contract.features import (
    FeatureBatch,
    LayerInfo,
    ModelInfo,
    ModelSummary,
    Provenance,
)
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.feature_files.features import Features
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.files.memo import key_of
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.options.features import FeatureSpec, LayerRef, Preprocessing, Units

_UNKNOWN_ORIGIN = Provenance(
    model="features", weights_sha256="", engine="", device="", precision="", decoder=""
)
_BATCH_VALUES = 2**23


class ArraySource:
    """Its `stimuli`, `training` and `options` are what `run_analysis` takes with it."""

    def __init__(
        self, stimuli: Features, training: Features | None, options: AnalysisOptions
    ) -> None:
        self._header, self._arrays = stimuli.header, _arrays_by_layer(stimuli)
        self._layers = {layer.name: layer for layer in _layers_of(stimuli)}
        origin = stimuli.provenance or _UNKNOWN_ORIGIN
        # The rows' digests cover the numbers, and this says which of them are which layer.
        identity = key_of(origin.identity, [it.model_dump() for it in self._layers.values()])
        self._provenance = origin.model_copy(update={"identity": identity})
        self.options = self._adapted(options)
        if training is not None:
            _check_alike(stimuli, training)
        arrays = [self._arrays[name] for name in self._layers]
        self.stimuli = _sorted_rows(stimuli, arrays)
        self.training = None if training is None else _sorted_rows(training, arrays)

    def _adapted(self, options: AnalysisOptions) -> AnalysisOptions:
        """Refuses those that need images or a network, and takes on the features' own."""
        usual, model, made = AnalysisOptions(), self._provenance.model, self._header.settings
        own = (made or usual).part(Preprocessing).model_dump() | {"model": (model,)}
        for name, value in (own | {"untrained": False}).items():
            if getattr(options, name) not in (value, getattr(usual, name)):
                raise InputError(f"--{name} needs images, and these are features. Leave it out.")
        layers = self.describe(model, options.layers).layers
        units = self._units_left_to_choose(options.units, layers)
        return options.model_copy(update=own | {"pixels": False, "units": units})

    def _units_left_to_choose(self, units: Units, layers: Sequence[LayerInfo]) -> Units:
        made = self._header.settings
        if isinstance(units, int):
            return units if any(layer.size > units for layer in layers) else "all"
        if units == "all" or (made and made.units == units):
            return "all"
        if not (made and made.units == "all" and self._header.layers):
            raise InputError(
                f"--units {units} needs whole layers from `howdeep extract --units all`. Leave it "
                "out, and reduce the features yourself."
            )
        return units

    def models(self, everything: bool = False) -> list[ModelSummary]:
        return [ModelSummary(name=self._provenance.model, source="given features")]

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        if model != self._provenance.model:
            raise InputError(
                f"{model!r} needs images, and these are features. Name one of their layers as "
                f"{self._provenance.model}:LAYER, or a table."
            )
        asked = [_layer_name(text) for text in layers] or list(self._layers)
        for name in asked:
            if name not in self._layers:
                raise InputError(
                    f"The features have no layer {name!r}, only {listing(self._layers)}."
                    f"{suggestion(name, self._layers)}"
                )
        in_order = tuple(layer for name, layer in self._layers.items() if name in asked)
        weights, input = self._provenance.weights, self._header.input
        return ModelInfo(**dict(self.models()[0]), weights=weights, input=input, layers=in_order)

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        return self._provenance

    def trained_on(self, model: str) -> list[str]:
        return []

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        refs = {text: spec.layer_ref(text) for text in spec.layers or self._layers}
        layers = {ref.name: self._layers[ref.name] for ref in refs.values()}
        taps = {text: Tap.of(layers[it.name], it.units, it.seed) for text, it in refs.items()}
        step = max(1, _BATCH_VALUES // sum(layer.size for layer in layers.values()))
        for start in range(0, len(images), step):
            rows = without_pictures(images[start : start + step])
            whole = {name: values_of(rows, self._arrays[name]) for name in layers}
            names, digests = [row.name for row in rows], [row.sha256 for row in rows]
            features = {text: tap.read(whole[tap.layer.name]) for text, tap in taps.items()}
            yield FeatureBatch(self._provenance, names, digests, [True] * len(rows), features)

    def close(self) -> None:
        """The arrays are their owner's."""


def record_of(stimuli: Sequence[ImageFile]) -> GivenFeatures | None:
    """What is known of how the stimuli's features were made; None if they are pictures."""
    if not (rows := without_pictures(stimuli)):
        return None
    if (made := rows[0].features.header.settings) is None:
        return GivenFeatures()
    seeds = sorted({made.layer_ref(text).seed for text in rows[0].features})
    return GivenFeatures(units=_units_held(rows[0].features.header, made), seeds=seeds)


def _units_held(header: Header, made: FeatureSpec) -> Units:
    is_whole = {tap.units for tap in header.taps().values()} == {"all"}
    return "all" if is_whole else made.units


def _layer_name(text: str) -> str:
    return LayerRef.parse(text, "all", 0).name


def _arrays_by_layer(features: Features) -> dict[str, str]:
    """An array that was extracted as `conv5_2@3` is the layer `conv5_2`."""
    arrays = {_layer_name(text): text for text in features}
    if others := [text for text in features if text not in arrays.values()]:
        raise InputError(
            f"The features hold several samples of one layer, such as {others[0]!r}. Keep one, or "
            "extract with --units all."
        )
    return arrays


def _layers_of(features: Features) -> list[LayerInfo]:
    """In order of depth. Only an array that holds its whole layer has that layer's shape."""
    taps, layers = features.header.taps(), []
    for position, (text, values) in enumerate(features.layers.items(), 1):
        name, width = _layer_name(text), values.size // len(values)
        known = features.header.layers.get(text)
        if known and taps[text].units == "all" and known.size == width:
            layers.append(known)
        else:
            depth = known.depth if known else position / len(features)
            layers.append(LayerInfo(name=name, shape=(width,), depth=depth))
    return sorted(layers, key=lambda layer: layer.depth)


def _check_alike(stimuli: Features, training: Features) -> None:
    """A readout that learned on other units would score the stimuli at random."""
    fault = None
    if lone := sorted({*stimuli} ^ {*training}):
        fault = f"their layers ({listing(lone)})"
    elif unlike := [
        name
        for name in stimuli
        if stimuli.layers[name].shape[1:] != training.layers[name].shape[1:]
    ]:
        fault = f"the shape of {listing(unlike)}"
    else:
        ours, theirs = _how_made(stimuli), _how_made(training)
        if unlike := [name for name in ours if name in theirs and ours[name] != theirs[name]]:
            fault = f"their {unlike[0]} ({ours[unlike[0]]} and {theirs[unlike[0]]})"
    if fault:
        raise InputError(
            f"The features of the stimuli and of the training images differ in {fault}. Extract "
            "both in the same way."
        )


def _how_made(features: Features) -> dict[str, object]:
    """What decides the units and their values, as far as it is recorded."""
    made, origin = features.header.settings, features.provenance
    if made is None or origin is None:
        return {}
    known: dict[str, object] = {"weights": origin.weights_sha256[:12]}
    known |= made.part(Preprocessing).model_dump(exclude={"size"})
    if features.header.input:
        known["size"] = features.header.input.size
    known["units"] = _units_held(features.header, made)
    if isinstance(known["units"], int):
        known["seed"] = made.seed
    return known


def _sorted_rows(features: Features, arrays: Sequence[str]) -> list[ImageFile]:
    """By name, as a folder is, so that the order of the rows changes no result."""
    rows = feature_rows(features, arrays)
    if twice := [name for name, count in Counter(row.name for row in rows).items() if count > 1]:
        raise InputError(
            f"The features name {listing(twice)} more than once. Keep one row of each."
        )
    return sorted(rows, key=lambda row: row.name)
