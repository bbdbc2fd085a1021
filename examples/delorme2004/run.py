"""Turns OpenNeuro ds002680 into howdeep's inputs and analyses them. See README.md."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from howdeep_proto.files.tables import write_csv

DEADLINE_MS = 1000
ANIMAL_ROLES = {"animal_target", "easy_target", "difficult_target"}
CLASSES = {True: "animal", False: "non-animal"}


def read_showings(download: Path) -> pd.DataFrame:
    """A row per image shown, in both of the study's tasks. Session 2 is a copy of session 1."""
    runs = []
    for path in sorted(download.glob("sub-*/ses-01/eeg/*_events.tsv")):
        fields = dict(part.split("-") for part in path.name.split("_")[:-1])
        events = pd.read_csv(path, sep="\t").query("trial_type == 'stimulus'")
        runs.append(
            events.assign(
                participant=f"sub-{fields['sub']}",
                run=int(fields["run"]),
                trial=range(1, len(events) + 1),
            )
        )
    if not runs:
        sys.exit(f"{download} holds no sub-*/ses-01/eeg/*_events.tsv. Name the download's root.")
    showings = pd.concat(runs, ignore_index=True).rename(columns={"stim_file": "image"})
    return showings.assign(label=showings["value"].isin(ANIMAL_ROLES).map(CLASSES))


def categorisation_trials(showings: pd.DataFrame) -> pd.DataFrame:
    trials = showings[showings["value"].isin(["animal_target", "animal_distractor"])]
    # sub-006 saw 100 images in both run 1 and run 13. Run 13's file sorts first, and is kept.
    trials = trials.drop_duplicates(["participant", "image"])
    # The times are in ms. One run writes a no-go as the deadline.
    rt_ms = trials["response_time"].where(trials["response_time"] < DEADLINE_MS)
    response = rt_ms.notna().map(CLASSES)
    trials = trials.assign(
        correct=(response == trials["label"]).astype(int),
        rt_ms=rt_ms.astype("Int64"),
        response=response,
    )
    return trials[["participant", "image", "label", "correct", "rt_ms", "response", "run", "trial"]]


def prepare(download: Path, out: Path) -> None:
    """Writes trials.csv, images/ for the stimuli and train/ for the other task's photographs."""
    showings = read_showings(download)
    trials = categorisation_trials(showings)
    others = showings[~showings["image"].isin(trials["image"])]
    for folder, rows in {"images": trials, "train": others}.items():
        for image, label in rows[["image", "label"]].drop_duplicates().itertuples(index=False):
            (out / folder / label).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(download / "stimuli" / image, out / folder / label / image)
    write_csv(trials, out / "trials.csv")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Further flags go to `howdeep analyze`.", allow_abbrev=False
    )
    parser.add_argument("download", type=Path, help="the data set's root folder")
    parser.add_argument("out", type=Path, help="where the inputs and analysis/ go")
    arguments, flags = parser.parse_known_args()
    if not (arguments.download / "stimuli").is_dir():
        parser.error(f"{arguments.download} has no stimuli/ folder. Download it too.")
    out = arguments.out
    prepare(arguments.download, out)
    analyze = ["analyze", out / "images", out / "trials.csv", "--out", out / "analysis", *flags]
    sys.exit(subprocess.call([sys.executable, "-m", "howdeep", *analyze]))


if __name__ == "__main__":
    main()
