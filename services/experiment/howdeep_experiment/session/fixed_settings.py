"""Keeps a study's task and stimuli the same from its first participant on."""

import secrets
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from howdeep_experiment.stimuli.stimulus_folder import INDEX, Stimulus, read_index
from howdeep_proto.errors import ConflictError
from howdeep_proto.options.experiment import TaskOptions


def fix_settings(
    db: sqlite3.Connection, folder: Path, stimuli: Sequence[Stimulus], task: TaskOptions
) -> str:
    """Stores them or, once someone has joined, refuses others. Returns the study's id."""
    if db.execute("SELECT 1 FROM participants").fetchone():
        _check(db, stimuli, task)
    else:
        # The id never changes: browsers on the consent page know it already.
        if not db.execute("UPDATE study SET task = ?", (task.model_dump_json(),)).rowcount:
            study = (secrets.token_hex(8), task.model_dump_json())
            db.execute("INSERT INTO study (id, task) VALUES (?, ?)", study)
        db.execute("DELETE FROM stimuli")
        db.executemany(
            "INSERT INTO stimuli VALUES (:name, :label, :is_target, :set_number, :sha256)",
            (stimulus.model_dump() for stimulus in stimuli),
        )
    db.execute("UPDATE study SET folder = ?", (str(folder.resolve()),))
    return str(db.execute("SELECT id FROM study").fetchone()[0])


def stored_task(db: sqlite3.Connection) -> TaskOptions:
    return TaskOptions.model_validate_json(db.execute("SELECT task FROM study").fetchone()[0])


def rebuilt_folder(db: sqlite3.Connection) -> Path | None:
    """The study's stimulus folder, if it now holds other stimuli than people saw."""
    folder = Path(db.execute("SELECT folder FROM study").fetchone()[0])
    rebuilt = (folder / INDEX).exists() and not _are_stored(db, read_index(folder).stimuli)
    return folder if rebuilt else None


def _are_stored(db: sqlite3.Connection, stimuli: Sequence[Stimulus]) -> bool:
    return {Stimulus(**row) for row in db.execute("SELECT * FROM stimuli")} == set(stimuli)


def _check(db: sqlite3.Connection, stimuli: Sequence[Stimulus], task: TaskOptions) -> None:
    way_out = "or start a new study with another --data file."
    flags = [_as_flag(name, was) for name, was in stored_task(db) if was != getattr(task, name)]
    if flags:
        raise ConflictError(f"This study began with {' '.join(flags)}. Use that again, {way_out}")
    if not _are_stored(db, stimuli):
        raise ConflictError(f"This study began with other stimuli. Name their folder, {way_out}")


def _as_flag(name: str, value: object) -> str:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{flag}" if value else f"--no-{flag}"
    return f"--{flag} {','.join(map(str, value)) if isinstance(value, tuple) else value}"
