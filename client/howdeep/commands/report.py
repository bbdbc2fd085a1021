"""`howdeep report`."""

from pathlib import Path

from howdeep.commands.analyze import print_analysis
from howdeep_proto.analysis_folder import read_analysis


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
