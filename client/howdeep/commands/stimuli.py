import shlex
from pathlib import Path
from typing import Annotated

from howdeep.commands.flags import Flattened
from howdeep.commands.terminal import print_table, show_progress, stdout
from howdeep_proto.options.experiment import StimulusOptions


def stimuli(
    photographs: Path,
    /,
    *,
    out: Path,
    exclude: Path | None = None,
    options: Annotated[StimulusOptions | None, Flattened] = None,
) -> None:
    """Build balanced stimulus sets from photographs.

    Parameters
    ----------
    photographs
        A folder with one sub-folder per class, and any sub-categories inside those.
    out
        The folder to write: images/, practice/, train/, sheets/ and manifest.csv.
    exclude
        A text file or spreadsheet that names photographs to leave out, one per line.
    """
    from howdeep_experiment.stimuli.building import build_stimuli

    with show_progress() as progress:
        manifest = build_stimuli(photographs, out, options or StimulusOptions(), exclude, progress)
    outcome = (manifest["use"] + ": " + manifest["reason"]).str.removesuffix(": ")
    counts = manifest.groupby([outcome, manifest["label"].fillna("")]).size().unstack(fill_value=0)
    print_table(["", *counts.columns], counts.itertuples(name=None))
    in_training = manifest.loc[manifest["use"] == "train", "label"]
    if in_training.nunique() < manifest["label"].nunique():
        stdout.print("\nSome class has no image left for training, so analyse without --train.")
    stdout.print(
        f"\nCheck the contact sheets in {out / 'sheets'}, then run\n"
        f"howdeep experiment {shlex.quote(str(out))} --consent FILE"
    )
