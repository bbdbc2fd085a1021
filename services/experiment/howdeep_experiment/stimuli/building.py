"""From folders of photographs to stimulus sets, a training folder, a manifest and sheets."""

import hashlib
import shutil
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from howdeep_experiment.stimuli.contact_sheets import TILES, draw_sheet
from howdeep_experiment.stimuli.draw import draw_sets, rank
from howdeep_experiment.stimuli.exclusions import read_exclusions
from howdeep_experiment.stimuli.screening import LISTED, Photograph, drop_copies, treat
from howdeep_experiment.stimuli.stimulus_folder import INDEX, Stimulus, StimulusIndex
from howdeep_proto.errors import ConflictError, InputError, listing
from howdeep_proto.files.outputs import new_folder
from howdeep_proto.files.tables import write_csv
from howdeep_proto.images.folders import ImageFile, scan_folder
from howdeep_proto.options.experiment import StimulusOptions
from howdeep_proto.parallel import map_in_threads
from howdeep_proto.progress import Progress, log, silent
from howdeep_proto.task import Task


def build_stimuli(
    photographs: Path,
    out: Path,
    options: StimulusOptions,
    exclude: Path | None = None,
    progress: Progress = silent,
) -> pd.DataFrame:
    """Writes the stimulus folder and returns its manifest."""
    _check_destination(photographs.resolve(), out.resolve())
    sources = scan_folder(photographs).images
    labels = {source.label for source in sources if source.label}
    if len(labels) < 2:
        raise InputError(f"{str(photographs)!r} needs one sub-folder per class, and two classes.")
    targets = Task.two_sided(labels, options.target).targets
    options = options.model_copy(update={"target": targets})
    names = _output_names(sources)
    listed = read_exclusions(exclude, names) if exclude else set()
    # A shortage that shows already should not cost the time of decoding everything.
    draw_sets([s.name for s in sources if s.label and s.name not in listed], targets, options)

    with new_folder(out, INDEX) as folder:
        for name in ("images", "practice", "train", "sheets", "treated"):
            (folder / name).mkdir()
        photos = [
            Photograph(source, names[source.name], folder / "treated" / str(number))
            for number, source in enumerate(sources)
        ]
        for photo in photos:
            if photo.source.name in listed:
                photo.drop(LISTED)
        map_in_threads(lambda photo: treat(photo, options), photos, progress, "photographs")
        drop_copies(photos)
        _place(photos, folder, options)
        _draw_sheets(photos, folder / "sheets", options.seed, progress)
        shutil.rmtree(folder / "treated")
        manifest = pd.DataFrame(map(_manifest_row, photos)).convert_dtypes()
        write_csv(manifest, folder / "manifest.csv")
        (folder / INDEX).write_text(_index(photos, options).model_dump_json(indent=1), "utf-8")
    return manifest


def _check_destination(photographs: Path, out: Path) -> None:
    if out.is_relative_to(photographs) or photographs.is_relative_to(out):
        raise InputError("The photographs and --out lie one inside the other. Name another --out.")
    if studies := [path.name for path in out.glob("*.sqlite")]:
        raise ConflictError(
            f"{str(out)!r} holds a study ({listing(studies)}) whose trials need these stimuli. "
            "Name another --out, or move the study away if it was only a try."
        )


def _output_names(sources: Sequence[ImageFile]) -> dict[str, str]:
    """`a.jpg` becomes `a.png`, unless `a.tif` or `A.jpg` wants that name too."""
    stems = {source.name: source.name.rpartition(".")[0] for source in sources}
    # Letter case is ignored, as some file systems ignore it.
    reserved, given, names = {stem.casefold() for stem in stems.values()}, set(), {}
    for name, stem in stems.items():
        if stem.casefold() in given:
            while stem.casefold() in reserved:
                stem += "_"
            reserved.add(stem.casefold())
        given.add(stem.casefold())
        names[name] = f"{stem}.png"
    return names


def _place(photos: Sequence[Photograph], folder: Path, options: StimulusOptions) -> None:
    """Draws the sets and moves each kept image to where it belongs."""
    kept = [photo for photo in photos if not photo.reason]
    usable = {photo.source.label for photo in kept}
    dropped = Counter(photo.reason for photo in photos if photo.reason)
    why = ", ".join(f"{reason} {count}" for reason, count in dropped.items())
    try:
        if empty := {photo.source.label for photo in photos} - usable - {None}:
            raise InputError(f"No photograph of the class {listing(empty)} is usable.")
        sets = draw_sets([photo.source.name for photo in kept], options.target, options)
    except InputError as error:
        raise InputError(f"{error} Dropped: {why}.") from error
    if emptied := {photo.folder for photo in photos} - {photo.folder for photo in kept} - {""}:
        log.warning("The sets have nothing from %s: all were dropped.", listing(sorted(emptied)))
    for photo in kept:
        photo.set_number = sets.get(photo.source.name)
        path = folder / photo.use / photo.output_name
        path.parent.mkdir(parents=True, exist_ok=True)
        photo.path = photo.path.rename(path)


def _draw_sheets(photos: Sequence[Photograph], folder: Path, seed: int, progress: Progress) -> None:
    """In the order of the draw, so that a replacement is the last of its sub-category."""

    def order(photo: Photograph) -> tuple[str, bytes]:
        return photo.folder, rank(photo.source.name, seed)

    groups, sheets = defaultdict(list), defaultdict(list)
    for photo in sorted((photo for photo in photos if photo.fingerprint), key=order):
        kind = photo.reason.replace(" ", "-") or photo.source.label
        groups[f"{photo.use}-{kind}"].append(photo)
    for group, members in groups.items():
        for position, photo in enumerate(members):
            page, tile = divmod(position, TILES)
            photo.sheet, photo.tile = f"{group}-{page + 1:03}.jpg", tile + 1
            sheets[photo.sheet].append((photo.path, photo.source.name))
    map_in_threads(lambda it: draw_sheet(sheets[it], folder / it), list(sheets), progress, "sheets")


def _manifest_row(photo: Photograph) -> dict[str, object]:
    return {
        "source": photo.source.name,
        "label": photo.source.label,
        "category": "/".join(photo.source.name.split("/")[1:-1]),
        "use": photo.use,
        "set": photo.set_number or None,
        "image": "" if photo.reason else photo.output_name,
        "reason": photo.reason,
        "detail": photo.detail,
        "sheet": photo.sheet,
        "tile": photo.tile,
    }


def _index(photos: Sequence[Photograph], options: StimulusOptions) -> StimulusIndex:
    stimuli = (
        Stimulus(
            name=photo.output_name,
            label=photo.source.label or "",
            is_target=photo.source.label in options.target,
            set_number=photo.set_number,
            sha256=hashlib.sha256(photo.path.read_bytes()).hexdigest(),
        )
        for photo in photos
        if photo.set_number is not None
    )
    return StimulusIndex(options=options, stimuli=tuple(stimuli))
