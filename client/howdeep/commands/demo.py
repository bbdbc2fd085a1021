"""`howdeep demo`."""

from dataclasses import replace
from pathlib import Path

from howdeep import analyzing
from howdeep.commands.analyze import print_analysis
from howdeep.commands.simulate import split_stimuli, write_trials
from howdeep.commands.terminal import print_prose, show_progress
from howdeep.demo.drawing import draw_stimuli
from howdeep.sources import require_full_install
from howdeep_proto.files.outputs import new_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.options.observers import Simulation
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import log

MODEL, LAYER = "vgg16", "conv5_2"
IMAGES, OBSERVERS = 300, 40
NOTICE = (
    f"The observers in this demo are simulated; no person took part. They rely on layer {LAYER} of "
    f"{MODEL}, so that is the layer that the analysis should find."
)
_NOTICE_FILE = "about-this-demo.txt"


def demo(*, out: Path = Path("howdeep-demo")) -> None:
    """Run a whole analysis on drawn stimuli and simulated observers.

    Parameters
    ----------
    out
        The folder for the stimuli, the simulated trials and the analysis.
    """
    require_full_install()
    with new_folder(out, _NOTICE_FILE) as draft, show_progress() as progress:
        log.info(NOTICE)
        (draft / _NOTICE_FILE).write_text(f"{NOTICE}\n")
        stimuli, trials = draft / "stimuli", draft / "simulated-trials.csv"
        draw_stimuli(stimuli, IMAGES, seed=0, progress=progress)
        split = split_stimuli(stimuli, "", ReadoutOptions(), progress)
        spec = FeatureSpec(model=MODEL, layers=(LAYER,))
        log.info(
            write_trials(trials, split, spec, OBSERVERS, Simulation(noise=0.5), None, progress)
        )
        analysis = analyzing.analyze(
            stimuli, trials, model=MODEL, note=NOTICE, out=draft / "analysis", progress=progress
        )
    print_analysis(replace(analysis, folder=out / "analysis"))
    print_prose(NOTICE)
