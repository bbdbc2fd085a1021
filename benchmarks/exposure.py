"""How long the page shows its images, by the clock of headless Chromium. Needs a quiet machine.

A scripted participant does one set with the default timing, a timeout and a reload. The fixation
is shortened, which takes no part in the exposure.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.harness.participant import Participant, chromium, experiment_server
from benchmarks.harness.photographs import build, picture, save
from howdeep_experiment.session.export import export_study
from howdeep_proto.options.experiment import ExportOptions

BLOCKS, BLOCK_SIZE = 2, 50


def run_session(folder: Path) -> None:
    for label in ("animal", "scene"):
        for number in range(BLOCKS * BLOCK_SIZE // 2):
            name = f"{label}/{number}.jpg"
            save(folder / "photos", name, picture(name, (256, 256)))
    stimuli, consent = folder / "stimuli", folder / "consent.txt"
    build(folder / "photos", stimuli, size=256, set_size=BLOCKS * BLOCK_SIZE, practice=0)
    consent.write_text("A scripted participant.")
    options = ["--consent", consent, "--blocks", BLOCKS, "--fixation-ms", "200,300"]
    options += ["--exposure-tolerance-ms", 10_000]  # Late frames are to be counted, not to pause.
    with chromium() as browser, experiment_server(stimuli, *options) as server:
        person = Participant(browser.new_page(), f"{server.url}/?participant=scripted")
        person.consents()
        person.starts("Block 1")
        person.looks()
        person.answers(BLOCK_SIZE - 1)
        person.starts("Block 2")
        person.looks()
        person.page.reload()
        person.starts("Block 2")
        person.answers(BLOCK_SIZE - 1)
        person.reads("completion code")


def main() -> None:
    with TemporaryDirectory() as folder:
        run_session(Path(folder))
        export = export_study(Path(folder, "stimuli"), ExportOptions(exposure_tolerance_ms=10))
    trials = pd.concat([export.trials, export.left_out]).dropna(subset="exposure_ms")
    print(trials["exposure_ms"].round().value_counts().sort_index().to_string())
    print(
        f"{len(trials)} trials at {1000 / trials['frame_ms'].median():.0f} Hz, "
        f"{trials['timeout'].sum()} timed out; within {export.tolerance_ms:g} ms of 50 ms: "
        f"{export.on_time:.1%}"
    )
    sys.exit(export.on_time is None or export.on_time < 0.95)


if __name__ == "__main__":
    main()
