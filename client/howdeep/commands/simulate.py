"""`howdeep simulate` and `howdeep power`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from howdeep.commands.flags import ExtractorUrl, Flattened
from howdeep.commands.terminal import print_table, show_progress, stdout
from howdeep.overwriting import refuse_to_replace
from howdeep.sources import open_source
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
    from howdeep_analysis.scoring.split import Split

WANTED_POWER = 0.8
_HEADERS = (
    b"participant,image,label,correct,rt_ms,timeout",
    b"participant,image,label,response,correct,rt_ms,timeout",
)
_OBSERVER_READOUTS = 8
"""For `power`, so that its answer does not rest on one sample of units."""

_Layer = Annotated[
    str, Parameter(help="The layer that the observers rely on. `conv4_2@1` picks their units.")
]
_Model = Annotated[str, Parameter(help="A name from `howdeep models`.")]
_Images = Annotated[Path, Parameter(help="The stimuli, in one sub-folder per class.")]
_Target = Annotated[str, Parameter(help="As for `howdeep analyze`.")]
_GroupPattern = Annotated[str | None, Parameter(help="As for `howdeep analyze`.")]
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
    group_pattern: _GroupPattern = None,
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
    refuse_to_replace(out, _holds_only_simulated_trials)
    with new_file(out) as draft, show_progress() as progress:
        readout = ReadoutOptions.checked(group_pattern=group_pattern)
        split = split_stimuli(images, target, readout, progress)
        spec, simulation = _spec(model, pixels, layer), simulation or Simulation()
        summary = write_trials(draft, split, spec, participants, simulation, extractor, progress)
    stdout.print(f"{summary} Wrote {out}")


def write_trials(
    path: Path,
    split: "Split",
    spec: FeatureSpec,
    participants: int,
    simulation: Simulation,
    extractor: str | None,
    progress: Progress,
) -> str:
    """Of observers who rely on the one layer of `spec`. Returns how they did, in words."""
    from howdeep_analysis.simulation.planting import plant
    from howdeep_analysis.simulation.power import check_plan, simulate_study

    check_plan(split, participants, simulation)
    with open_source(extractor) as source:
        planted = plant(source, spec, split, simulation.seed, 1, Settings(), progress).readout
    trials = simulate_study(split, planted.margins, participants, simulation)
    trials.insert(2, "label", trials["image"].map({i.name: i.label for i in split.images}))
    answers = trials.pop("choice")
    if split.named:
        trials.insert(3, "response", answers.map(dict(enumerate(split.named))))
    trials["timeout"] = trials["correct"].isna()
    write_csv(trials.astype({"correct": "Int8", "rt_ms": "Int32", "timeout": "int8"}), path)
    return (
        f"{participants} simulated observers who rely on {spec.layers[0]} of {spec.model} did "
        f"{len(trials):,} trials and got {trials['correct'].mean():.1%} right. "
        f"Their readout of it gets {planted.accuracy:.1%}."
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
    group_pattern: _GroupPattern = None,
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
    from howdeep_analysis.scoring.model_scores import score_model
    from howdeep_analysis.simulation.planting import plant
    from howdeep_analysis.simulation.power import check_plan, power_table

    plan = plan or PowerSimulation()
    try:
        sizes = sorted({int(size) for size in participants.split(",")})
    except ValueError:
        raise InputError(f"--participants must be like 10,20,40, not {participants!r}.") from None
    with show_progress() as progress:
        readout = ReadoutOptions.checked(group_pattern=group_pattern)
        split = split_stimuli(images, target, readout, progress)
        for size in sizes:
            check_plan(split, size, plan)
        with open_source(extractor) as source:
            *earlier, last = (each.name for each in source.describe(model).layers)
            if _spec(model, pixels).layer_ref(layer).name not in earlier:
                raise InputError(
                    f"--layer must come before {model}'s last layer, {last!r}; {layer!r} does not. "
                    f"`howdeep layers {model}` lists them."
                )
            spec, settings = _spec(model, pixels, layer), Settings()
            planted = plant(source, spec, split, plan.seed, _OBSERVER_READOUTS, settings, progress)
            scored = score_model(source, _spec(model, pixels), split, readout, settings, progress)
        table = power_table(split, scored.layers, planted, sizes, studies, plan, progress)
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


def split_stimuli(
    folder: Path, target: str, options: ReadoutOptions, progress: Progress
) -> "Split":
    from howdeep_analysis.scoring.split import LabelledImages, split_images
    from howdeep_analysis.scoring.stored import readout_memo

    images = scan_folder(folder).images
    labels = folder_labels(images)
    task = Task.of(labels, TrialOptions.checked(target=target).target)
    stimuli = LabelledImages(images, task.right_answers(labels), named=task.named)
    return split_images(stimuli, None, options, readout_memo(Settings()), progress)


def _holds_only_simulated_trials(lines: list[bytes]) -> bool:
    from howdeep_analysis.simulation.observers import SIMULATED

    header, *rows = (line.replace(b'"', b"") for line in lines)
    return header in _HEADERS and all(row.startswith(SIMULATED.encode()) for row in rows)


def _spec(model: str, pixels: Preprocessing | None, *layers: str) -> FeatureSpec:
    return FeatureSpec.checked(model=model, layers=layers, **dict(pixels or ()))
