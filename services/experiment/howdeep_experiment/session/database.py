"""The SQLite file that holds a study: its settings, its participants and their trials."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from howdeep_experiment.stimuli.stimulus_folder import DATABASE
from howdeep_proto.errors import InputError, NotFoundError, UnavailableError
from howdeep_proto.files.sqlite import sqlite_uri
from howdeep_proto.files.versions import check_version
from howdeep_proto.options.experiment import STUDY_APPLICATION_ID

FORMAT_VERSION = 2

_VERSION_1 = f"""
BEGIN;
PRAGMA application_id = {STUDY_APPLICATION_ID};
PRAGMA user_version = 1;
CREATE TABLE study (
    id TEXT NOT NULL,
    task TEXT NOT NULL,  -- JSON
    folder TEXT  -- where the stimuli were last served from
);
CREATE TABLE stimuli (
    name TEXT PRIMARY KEY,
    label TEXT NOT NULL,
    is_target INTEGER NOT NULL,
    set_number INTEGER NOT NULL,  -- 0 is the practice
    sha256 TEXT NOT NULL
);
CREATE TABLE texts (
    id INTEGER PRIMARY KEY,
    consent TEXT NOT NULL,
    instructions TEXT NOT NULL,
    UNIQUE (consent, instructions)
);
CREATE TABLE participants (
    id TEXT PRIMARY KEY,
    token_sha256 TEXT UNIQUE,  -- NULL: released for another browser
    texts INTEGER NOT NULL REFERENCES texts,  -- what they agreed to
    set_number INTEGER NOT NULL,
    target_key TEXT NOT NULL,
    distractor_key TEXT NOT NULL,
    code TEXT NOT NULL,
    consented_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    active_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    finished_at TEXT
);
CREATE TABLE trials (
    participant TEXT NOT NULL REFERENCES participants,
    number INTEGER NOT NULL,
    block INTEGER NOT NULL,  -- 0 is the practice
    image TEXT NOT NULL REFERENCES stimuli,
    fixation_ms INTEGER NOT NULL,
    deadline_ms INTEGER NOT NULL,
    outcome TEXT,  -- answered, timeout or interrupted; NULL until the trial has run
    key TEXT,
    correct INTEGER,
    rt_ms REAL,
    exposure_ms REAL,
    frame_ms REAL,
    PRIMARY KEY (participant, number)
) WITHOUT ROWID;
COMMIT;
"""
_TO_VERSION_2 = (
    "ALTER TABLE study ADD exposure_tolerance_ms REAL NOT NULL DEFAULT 10",
    "ALTER TABLE trials ADD window_width INTEGER",
    "ALTER TABLE trials ADD window_height INTEGER",
    "ALTER TABLE participants ADD shown_code TEXT",
    # Version 1 did not note whether a common code was shown in place of their own.
    "UPDATE participants SET shown_code = code WHERE finished_at IS NOT NULL",
    """CREATE TABLE later_consents (  -- given in another browser, after a release
        participant TEXT NOT NULL REFERENCES participants,
        texts INTEGER NOT NULL REFERENCES texts,
        consented_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
    )""",
    "PRAGMA user_version = 2",
)


def find_database(path: Path) -> Path:
    """`path` is the file, or the stimulus folder that holds it under its default name."""
    path = path / DATABASE if path.is_dir() else path
    if not path.is_file():
        raise NotFoundError(
            f"There is no study at {str(path)!r}. Name the stimulus folder, or the --data file."
        )
    return path


@contextmanager
def transaction(path: Path, create: bool = False) -> Iterator[sqlite3.Connection]:
    """All of the block is on disk when it ends, or none of it.

    There is no write-ahead log, whose second file is easily left behind when a study is copied.
    """
    uri = sqlite_uri(path.resolve(), "rwc" if create else "rw")
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None)) as db, db:
            db.row_factory = sqlite3.Row
            if create and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.executescript(_VERSION_1)
            db.execute("BEGIN IMMEDIATE")
            _check_format(db, path)
            yield db
    except sqlite3.OperationalError as error:
        raise UnavailableError(
            f"Can't use {path.name!r} ({error}). Check its folder, its permissions and the disk."
        ) from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise InputError(f"{path.name!r} is no study, or a damaged one ({error}).") from error


def upgrade(db: sqlite3.Connection) -> None:
    """To the newest format, within the caller's transaction. A new study starts as version 1."""
    if db.execute("PRAGMA user_version").fetchone()[0] == 1:
        for statement in _TO_VERSION_2:
            db.execute(statement)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """In the newest format. The file stays as it is, for an earlier release may be serving it."""
    with transaction(find_database(path)) as db:
        upgrade(db)
        yield db
        db.rollback()


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != STUDY_APPLICATION_ID:
        raise InputError(f"{path.name!r} was not written by `howdeep experiment`. Name another.")
    check_version(db.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION, repr(path.name))
