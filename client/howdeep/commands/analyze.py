"""`howdeep analyze` and `howdeep report`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from cyclopts import Parameter

from howdeep import analyzing
from howdeep.commands.flags import ExtractorUrl, Flattened
from howdeep.commands.terminal import print_prose, print_table, show_progress, stdout
from howdeep_proto.analysis_folder import KEY_TO_LAYERS, REPORT, Analysis, read_analysis
from howdeep_proto.options.analysis import CurveOptions, QuestionOptions
from howdeep_proto.options.features import Preprocessing
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.options.trials import TrialOptions


def analyze(
    images: Path,
    trials: list[Path],
    /,
    *,
    out: Path,
    train: Path | None = None,
    extractor: ExtractorUrl = None,
    server: str | None = None,
    curves: Annotated[CurveOptions | None, Flattened, Parameter(group="Curves")] = None,
    question: Annotated[QuestionOptions | None, Flattened, Parameter(group="Question")] = None,
    pixels: Annotated[Preprocessing | None, Flattened, Parameter(group="Images")] = None,
    readout: Annotated[ReadoutOptions | None, Flattened, Parameter(group="Readout")] = None,
    reading: Annotated[TrialOptions | None, Flattened, Parameter(group="Trials")] = None,
) -> None:
    """Find the layer that agrees best with people.

    Parameters
    ----------
    images
        The stimuli, in one sub-folder per class unless the trials have a `label` column. Or their
        features, as an .npz, .h5 or .mat file.
    trials
        Trial files, or folders of them.
    out
        The folder for the tables, the figures and the report.
    train
        Train the readouts on these images, in one sub-folder per class, or on these features.
        Without it they are cross-fitted on the stimuli.
    server
        Hand the whole analysis to the analysis service at this URL.
    """
    options = {
        name: value
        for part in (curves, question, pixels, readout, reading)
        for name, value in part or ()
    }
    with show_progress() as progress:
        analysis = analyzing.analyze(
            images,
            trials,
            train=train,
            out=out,
            extractor=extractor,
            server=server,
            progress=progress,
            **options,
        )
    print_analysis(analysis)


def report(folder: Path, /) -> None:
    """Redraw the figures, the report and methods.md from results.json and the tables.

    Parameters
    ----------
    folder
        A folder that `howdeep analyze` wrote. The images and trials are not needed.
    """
    from howdeep_analysis.report.page import redraw

    redraw(folder)
    print_analysis(read_analysis(folder))


def print_analysis(analysis: Analysis) -> None:
    """The verdict comes last, where the eye lands. The audit was logged before the network ran."""
    stdout.print()
    print_table(
        ("model", "layer", "accuracy", "rho", "95% interval", "P(peak)", ""),
        (
            (
                row["model"],
                row["layer"],
                _number(row["accuracy"]),
                _number(row["rho"]),
                f"{_number(row['rho_low'])} to {_number(row['rho_high'])}",
                _number(row["p_peak"], 2),
                "peak" if row["peak"] else "tied" if row["tied"] else "",
            )
            for row in analysis.layers.to_dict("records")
        ),
    )
    print_prose(KEY_TO_LAYERS, "dim")
    for lines in (analysis.results["context"], analysis.notes):
        if lines:
            print_prose("\n" + "\n".join(lines))
    print_prose(f"\n{analysis.verdict}", "bold")
    if analysis.folder and (analysis.folder / REPORT).exists():
        stdout.print(f"\nReport: {analysis.folder / REPORT}")


def _number(value: float, digits: int = 3) -> str:
    return "n/a" if pd.isna(value) else f"{value:z.{digits}f}"
