"""`howdeep simulate` and `howdeep power`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from howdeep.commands.flags import ExtractorUrl, Flattened
from howdeep.commands.terminal import print_table, show_progress, stdout
from howdeep.overwriting import refuse_to_replace
from howdeep.sources import open_source, require_full_install
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import InputError
from howdeep_proto.files.outputs import new_file
from howdeep_proto.files.tables import write_csv
from howdeep_proto.images.folders import folder_labels, scan_folder
from howdeep_proto.options.features import FeatureSpec, Preprocessing
from howdeep_proto.options.observers import PowerSimulation, Simulation
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.progress import Progress
from howdeep_proto.settings import Settings
from howdeep_proto.task import Task

if TYPE_CHECKING:
    from howdeep_analysis.scoring.model_scores import LayerScores
    from howdeep_analysis.scoring.split import LabelledImages

WANTED_POWER = 0.8
_HEADER = b"participant,image,label,correct,rt_ms,timeout"
# Not the folds of `analyze`: their noise would be shared, and would point to the planted layer.
_OBSERVERS_READOUT = ReadoutOptions(fold_seed=1)

_Layer = Annotated[
    str, Parameter(help="The layer that the observers rely on. `conv4_2@1` gives them other units.")
]
_Model = Annotated[str, Parameter(help="A name from `howdeep models`.")]
_Images = Annotated[Path, Parameter(help="The stimuli, in one sub-folder per class.")]
_Target = Annotated[
    str, Parameter(help="The target classes, comma-separated. By default `animal`.")
]
_Pixels = Annotated[Preprocessing | None, Flattened, Parameter(group="Images")]


def simulate(
    images: _Images,
    /,
    *,
    layer: _Layer,
    participants: int,
    out: Path,
    model: _Model = "vgg16",
    target: _Target = "",
    extractor: ExtractorUrl = None,
    simulation: Annotated[Simulation | None, Flattened, Parameter(group="Observers")] = None,
    pixels: _Pixels = None,
) -> None:
    """Simulate observers who rely on one layer.

    Parameters
    ----------
    participants
        How many observers.
    out
        The trial table to write, as CSV.
    """
    require_full_install()
    from howdeep_analysis.simulation.power import check_sizes, simulate_study

    refuse_to_replace(out, _holds_only_simulated_trials)
    simulation = simulation or Simulation()
    with new_file(out) as draft, show_progress() as progress:
        stimuli = _stimuli(images, target)
        check_sizes(len(stimuli.images), participants, simulation.sets)
        with open_source(extractor) as source:
            planted = _planted(source, _spec(model, pixels, layer), stimuli, progress)
        trials = simulate_study(stimuli, planted.readouts[0].scores, participants, simulation)
        trials.insert(2, "label", trials["image"].map({i.name: i.label for i in stimuli.images}))
        trials["timeout"] = trials["correct"].isna()
        write_csv(trials.astype({"correct": "Int8", "rt_ms": "Int32", "timeout": "int8"}), draft)
    stdout.print(
        f"{participants} simulated observers who rely on {layer} of {model} did {len(trials):,} "
        f"trials and got {trials['correct'].mean():.1%} right. "
        f"The layer itself gets {planted.readouts[0].accuracy:.1%}. Wrote {out}"
    )


def power(
    images: _Images,
    /,
    *,
    layer: _Layer,
    participants: str = "5,10,20,40,80",
    studies: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=10_000))] = 100,
    model: _Model = "vgg16",
    target: _Target = "",
    extractor: ExtractorUrl = None,
    plan: Annotated[PowerSimulation | None, Flattened, Parameter(group="Observers")] = None,
    pixels: _Pixels = None,
) -> None:
    """How many participants does it take to tell a layer from the last one, on these stimuli?

    Parameters
    ----------
    participants
        The sizes to try, comma-separated.
    studies
        How many studies to simulate at each size.
    """
    require_full_install()
    from howdeep_analysis.simulation.power import check_sizes, power_table

    plan = plan or PowerSimulation()
    try:
        sizes = sorted({int(size) for size in participants.split(",")})
    except ValueError:
        raise InputError(f"--participants must be like 10,20,40, not {participants!r}.") from None
    with show_progress() as progress:
        stimuli = _stimuli(images, target)
        for size in sizes:
            check_sizes(len(stimuli.images), size, plan.sets)
        with open_source(extractor) as source:
            *earlier, last = (each.name for each in source.describe(model).layers)
            if _spec(model, pixels).layer_ref(layer).name not in earlier:
                raise InputError(
                    f"--layer must come before {model}'s last layer, {last!r}; {layer!r} does not. "
                    f"`howdeep layers {model}` lists them."
                )
            layers = _score(source, _spec(model, pixels), stimuli, ReadoutOptions(), progress)
            planted = _planted(source, _spec(model, pixels, layer), stimuli, progress)
        table = power_table(stimuli, layers, planted, sizes, studies, plan, progress)
    stdout.print(
        f"{studies} studies of each size. The simulated observers rely on {layer} of {model}:\n"
    )
    print_table(
        (
            "participants",
            "accuracy",
            "rho",
            f"drop by {last} found",
            "peak within one layer",
            "layers tied",
        ),
        (
            (
                row.participants,
                f"{row.accuracy:.0%}",
                f"{row.rho:.2f}",
                f"{row.drop_found:.0%}",
                f"{row.peak_near:.0%}",
                f"{row.layers_tied:.1f}",
            )
            for row in table
        ),
    )
    short = [row.participants for row in table if row.drop_found < WANTED_POWER]
    enough = [size for size in sizes if size > max(short, default=0)]
    goal = f"tell {layer} from {last} in {WANTED_POWER:.0%} of studies"
    stdout.print(
        f"\n{enough[0]} participants are enough to {goal}, if people behave like these observers."
        if enough
        else f"\n{sizes[-1]} participants are too few to {goal}. Try more, or more images."
    )


def _stimuli(folder: Path, target: str) -> "LabelledImages":
    from howdeep_analysis.scoring.split import LabelledImages

    images = scan_folder(folder).images
    labels = folder_labels(images)
    task = Task.of(labels, TrialOptions.checked(target=target).target)
    return LabelledImages(images, task.right_answers(labels))


def _holds_only_simulated_trials(lines: list[bytes]) -> bool:
    from howdeep_analysis.simulation.observers import SIMULATED

    header, *rows = (line.replace(b'"', b"") for line in lines)
    return header == _HEADER and all(row.startswith(SIMULATED.encode()) for row in rows)


def _spec(model: str, pixels: Preprocessing | None, *layers: str) -> FeatureSpec:
    return FeatureSpec.checked(model=model, layers=layers, **dict(pixels or ()))


def _planted(
    source: FeatureSource, spec: FeatureSpec, stimuli: "LabelledImages", progress: Progress
) -> "LayerScores":
    if len(spec.layers) != 1:
        raise InputError(f"--layer takes one layer. `howdeep layers {spec.model}` lists them.")
    [planted] = _score(source, spec, stimuli, _OBSERVERS_READOUT, progress)
    if not planted.readouts[0].scores.any():
        raise InputError(f"{spec.layers[0]!r} is the same for every image. Choose another --layer.")
    return planted


def _score(
    source: FeatureSource,
    spec: FeatureSpec,
    stimuli: "LabelledImages",
    readout: ReadoutOptions,
    progress: Progress,
) -> Sequence["LayerScores"]:
    from howdeep_analysis.scoring.model_scores import score_model

    return score_model(source, spec, stimuli, None, readout, Settings(), progress).layers
