"""Which networks a run needs, and the points that their readouts put on its curves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from howdeep_analysis.agreement.results import Curve
from howdeep_analysis.confusions.summary import LayerMargins
from howdeep_analysis.readout.layer_scores import accuracy_of, scores_of
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.results import Point, Role
from howdeep_analysis.scoring.model_scores import ModelScores
from howdeep_proto.arrays import Doubles
from howdeep_proto.contract.sampling import layers_with
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import InputError, NotFoundError, listing, suggestion
from howdeep_proto.options.analysis import AnalysisOptions, is_table
from howdeep_proto.options.features import FeatureSpec, InputFormat, Preprocessing

_WITHOUT_NETWORK = ("pixels", "gabor")


@dataclass(frozen=True)
class ModelRun:
    """One model's pass over the images."""

    role: Role
    spec: FeatureSpec
    input: InputFormat | None
    weights: str
    """Their full name and what they were trained on."""


def plan_runs(source: FeatureSource, options: AnalysisOptions) -> list[ModelRun]:
    """The models with their layers, then the controls. Runs no network."""
    layers = _share_out_layers(source, options.model, options.layers)
    wanted: list[tuple[Role, str, tuple[str, ...]]] = [
        (Role.MODEL, model, layers[model]) for model in options.model
    ]
    if options.pixels:
        wanted.append((Role.PIXELS, "pixels", ()))
    if options.untrained:
        trained = [
            m for m in options.model if m not in _WITHOUT_NETWORK and not m.startswith("untrained:")
        ]
        wanted += [(Role.UNTRAINED, f"untrained:{model}", layers[model]) for model in trained]
    runs = [
        _run(source, role, model, names, options)
        for role, model, names in wanted
        if role is Role.MODEL or model not in options.model
    ]
    lacking: dict[str, list[str]] = {}
    for model, layer in controlled_layers(source, options):
        if not any(run.spec.model == model and layer in _layers_of(source, run) for run in runs):
            lacking.setdefault(model, []).append(layer)
    for model, own in lacking.items():
        runs.append(_run(source, Role.CONTROLLED_FOR, model, tuple(own), options))
    return runs + [
        replace(run, role=Role.SAMPLE, spec=run.spec.model_copy(update={"seed": seed % 2**32}))
        for run in runs
        if run.role is Role.MODEL and _is_sampled(source, run.spec)
        for seed in range(options.seed + 1, options.seed + 1 + (options.extra_seeds or 0))
    ]


def controlled_layers(source: FeatureSource, options: AnalysisOptions) -> list[tuple[str, str]]:
    """The model and layer of each --control-for that is no table."""
    found = []
    for text in [control for control in options.control_for if not is_table(control)]:
        model, _, layer = (text, "", text) if text in _WITHOUT_NETWORK else text.rpartition(":")
        if not model or not layer or "@" in layer:
            raise InputError(
                f"--control-for {text!r}: give `pixels`, `gabor`, MODEL:LAYER such as "
                f"vgg16:conv1_2, or a table such as covariates.csv."
                f"{suggestion(text, _WITHOUT_NETWORK)}"
            )
        found.append((model, source.describe(model, [layer], options.size).layers[0].name))
    return list(dict.fromkeys(found))


def _layers_of(source: FeatureSource, run: ModelRun) -> list[str]:
    info = source.describe(run.spec.model, run.spec.layers, run.spec.size)
    return [layer.name for layer in info.layers]


def _run(
    source: FeatureSource, role: Role, model: str, layers: tuple[str, ...], options: AnalysisOptions
) -> ModelRun:
    shared = options.model_dump(include={*Preprocessing.model_fields, "units", "seed"})
    info = source.describe(model, layers, options.size)
    if options.units == "cls" and role is not Role.MODEL and model in _WITHOUT_NETWORK:
        del shared["units"]  # They have no class token, so they are sampled as usual.
    elif options.units == "cls" and not layers:
        layers = tuple(layer.name for layer in layers_with("cls", info.layers, model))
    spec = FeatureSpec.checked(model=model, layers=layers, **shared)
    return ModelRun(role, spec, info.input, info.weights)


def _is_sampled(source: FeatureSource, spec: FeatureSpec) -> bool:
    layers = source.describe(spec.model, spec.layers, spec.size).layers
    return any(spec.layer_ref(layer.name).is_sample_of(layer.shape) for layer in layers)


def _share_out_layers(
    source: FeatureSource, models: tuple[str, ...], wanted: tuple[str, ...]
) -> dict[str, tuple[str, ...]]:
    """Each model takes the names that it has. None may be left over, nor a model without any."""
    if len(models) == 1 or not wanted:
        return dict.fromkeys(models, wanted)
    usual = {model: [layer.name for layer in source.describe(model).layers] for model in models}
    layers = {
        model: tuple(name for name in wanted if name in usual[model] or _has(source, model, name))
        for model in models
    }
    for name in wanted:
        if not any(name in names for names in layers.values()):
            known = [layer for names in usual.values() for layer in names]
            raise InputError(
                f"None of {listing(models)} has a layer {name!r}.{suggestion(name, known)} "
                "`howdeep layers MODEL` lists them."
            )
    for model in models:
        if not layers[model]:
            raise InputError(
                f"{model!r} has none of the layers {listing(wanted)}. Add some of its own to "
                f"--layers: {listing(usual[model])}."
            )
    return layers


def _has(source: FeatureSource, model: str, layer: str) -> bool:
    try:
        source.describe(model, [layer])
    except (InputError, NotFoundError):
        return False
    return True


def points_of(
    run: ModelRun, scored: ModelScores
) -> Iterator[tuple[Point, Doubles, Contrasts | None]]:
    """Each point with its scores and contrasts, curve by curve."""
    for role in [Role.MODEL, Role.SHUFFLED] if run.role is Role.MODEL else [run.role]:
        for layer in scored.layers:
            readout = layer.readout
            margins = readout.shuffled_margins if role is Role.SHUFFLED else readout.margins
            point = Point(
                control=role,
                model=run.spec.model,
                layer=layer.layer.name,
                depth=layer.layer.depth,
                seed=run.spec.seed,
                units=readout.units,
                accuracy=accuracy_of(margins),
                C=readout.C,
                converged=readout.converged,
            )
            contrasts = None if role is Role.SHUFFLED else layer.replicates.contrasts()
            yield point, scores_of(margins), contrasts


def margins_by_layer(scored: dict[ModelRun, ModelScores]) -> dict[tuple[str, str], LayerMargins]:
    """By model and layer, without the controls."""
    return {
        (run.spec.model, it.layer.name): LayerMargins(
            it.readout.margins, it.replicates.margin_contrasts()
        )
        for run, scores in scored.items()
        if run.role is Role.MODEL
        for it in scores.layers
    }


def as_curve(point: Point) -> Curve:
    is_control = point.control is not Role.MODEL
    return Curve(model=point.model, layer=point.layer, depth=point.depth, control=is_control)
