import json as json_format
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from howdeep.commands.flags import Flattened
from howdeep.commands.terminal import print_table, show_progress, stdout
from howdeep_proto.images.folders import scan_folder, trial_files
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.progress import log


def behavior(
    trials: list[Path],
    /,
    *,
    images: Path | None = None,
    json: Annotated[bool, Parameter(negative=())] = False,
    options: Annotated[TrialOptions | None, Flattened] = None,
) -> None:
    """Summarise a trial table: accuracy, d' and RT.

    Parameters
    ----------
    trials
        Trial files, or folders of them.
    images
        The image folder, to check the trials against and to take the classes from.
    json
        Print everything as JSON, with each participant and the audit of the input.
    """
    from howdeep_analysis.behavior.summary import summarise_behavior
    from howdeep_analysis.report.behavior_tables import (
        MIN_RT,
        anova_sentence,
        summary_table,
        tukey_table,
    )
    from howdeep_analysis.trials.reader import read_trials

    with show_progress():
        files = scan_folder(images).images if images else None
        read = read_trials(trial_files(*trials), options or TrialOptions(), files)
        for line in read.audit.lines():
            log.info("%s", line)
    summary = summarise_behavior(read)
    if json:
        print(
            json_format.dumps(summary.model_dump() | {"audit": read.audit.model_dump()}, indent=2)
        )
        return
    header, *rows = summary_table(summary)
    print_table(header, rows)
    stdout.print(MIN_RT, style="dim")
    if summary.anova:
        stdout.print(f"\n{anova_sentence(summary.anova)}")
        header, *rows = tukey_table(summary.anova)
        print_table(header, rows)
    for note in summary.notes:
        stdout.print(note)
