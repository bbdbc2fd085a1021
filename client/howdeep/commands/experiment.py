from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from howdeep.commands.flags import Flattened, Port
from howdeep.commands.terminal import print_table, stdout
from howdeep.overwriting import refuse_to_replace
from howdeep_proto.errors import InputError
from howdeep_proto.files.outputs import new_files
from howdeep_proto.options.experiment import ExportOptions, PageOptions, TaskOptions

if TYPE_CHECKING:
    from howdeep_experiment.session.export import Export

app = App(name="experiment")

StudyPath = Annotated[Path, Parameter(help="The stimulus folder, or the --data file.")]
ParticipantId = Annotated[str, Parameter(help="The id, as it stands in their link.")]


@app.default
def serve(
    stimuli: Path,
    /,
    *,
    consent: Path,
    instructions: Path | None = None,
    wording: Path | None = None,
    data: Path | None = None,
    host: str = "127.0.0.1",
    port: Port = 8080,
    task: Annotated[TaskOptions | None, Flattened] = None,
    page: Annotated[PageOptions | None, Flattened] = None,
) -> None:
    """Serve the task to participants' browsers.

    Parameters
    ----------
    stimuli
        A folder that `howdeep stimuli` wrote.
    consent
        A text file with your consent form.
    instructions
        A text file with your instructions. The keys and the deadline are added to them.
    wording
        A file with other buttons and prompts. `howdeep experiment wording` prints one to edit.
    data
        The file that holds the trials. By default experiment.sqlite in STIMULI.
    host
        The address to listen on.
    """
    from howdeep_experiment.session.app import serve_experiment
    from howdeep_experiment.session.wording import read_texts

    texts = read_texts(consent, instructions, wording)
    task, page = task or TaskOptions(), page or PageOptions()
    serve_experiment(stimuli, data, task, page, texts, host, port)


@app.command
def wording() -> None:
    """Print the page's buttons and prompts, to translate for --wording."""
    from howdeep_experiment.session.wording import Wording

    stdout.print(Wording().as_toml())


@app.command
def status(study: StudyPath, /) -> None:
    """Show who has joined, finished, dropped out and given usable trials."""
    import pandas as pd

    from howdeep_experiment.session.export import export_study

    tables = export_study(study, ExportOptions())
    people = tables.participants.sort_values("consented_at", kind="stable")
    if len(people):
        people["trials"] = people["trials"].astype(str) + " of " + people["planned"].astype(str)
        people["accuracy"] = ["" if pd.isna(it) else f"{it:.0%}" for it in people["accuracy"]]
        columns = ["participant", "set", "state", "trials", "answered", "usable", "accuracy"]
        print_table(columns, people[columns].itertuples(index=False))
        stdout.print()
    _print_totals(tables)


def _print_totals(tables: "Export") -> None:
    people = tables.participants
    states = ", ".join(
        f"{(people['state'] == state).sum():,} {state}"
        for state in ("finished", "active", "dropped out")
    )
    stdout.print(f"Participants: {len(people):,} joined, {states}.")
    stdout.print(
        f"Usable trials (answered, with the right exposure): {people['usable'].sum():,}, "
        f"from {(people['usable'] > 0).sum():,} of them."
    )
    if tables.on_time is not None:
        stdout.print(
            f"Exposure within {tables.tolerance_ms:g} ms of {tables.exposure_ms} ms, "
            f"by the browser's clock: {tables.on_time:.1%}"
        )


@app.command
def export(
    study: StudyPath,
    /,
    *,
    out: Path,
    participants: Path | None = None,
    left_out: Path | None = None,
    options: Annotated[ExportOptions | None, Flattened] = None,
) -> None:
    """Write the plain trial table. The experiment may be running.

    Parameters
    ----------
    out
        The CSV file for the trials.
    participants
        A CSV file for each person's set, progress, accuracy and completion code.
    left_out
        A CSV file for the practice, interrupted and mistimed trials.
    """
    from howdeep_experiment.session.export import export_study
    from howdeep_proto.files.tables import write_csv

    paths = [path.resolve() for path in (out, participants, left_out) if path]
    if len(set(paths)) < len(paths) or any(path.suffix.lower() != ".csv" for path in paths):
        raise InputError("Each table needs a file of its own whose name ends in .csv.")
    tables = export_study(study, options or ExportOptions())
    named = {out: tables.trials, participants: tables.participants, left_out: tables.left_out}
    wanted = {path: table for path, table in named.items() if path}
    for path, table in wanted.items():
        refuse_to_replace(path, partial(_has_header, list(table.columns)))
    with new_files(list(wanted)) as drafts:
        for table, draft in zip(wanted.values(), drafts, strict=True):
            write_csv(table, draft)

    stdout.print(f"Wrote {len(tables.trials):,} trials to {out}.")
    for reason, count in tables.left_out["reason"].value_counts().items():
        stdout.print(f"Left out ({reason}): {count:,}")
    _print_totals(tables)


def _has_header(columns: list[str], lines: list[bytes]) -> bool:
    from howdeep_experiment.session.export import LATER_COLUMNS

    earlier = [name for name in columns if name not in LATER_COLUMNS]
    return lines[0].replace(b'"', b"") in [",".join(it).encode() for it in (columns, earlier)]


@app.command
def release(study: StudyPath, participant: ParticipantId, /) -> None:
    """Let a participant go on in another browser."""
    from howdeep_experiment.session.study import release_participant

    release_participant(study, participant)
    stdout.print(f"The next browser to consent as {participant!r} goes on where they stopped.")
