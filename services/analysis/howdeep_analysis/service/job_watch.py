"""Ties a running job to its row in the database: progress goes out, a cancellation comes in."""

import threading
from contextlib import suppress
from typing import Self

import dbos
from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError

from howdeep_proto.contract.jobs import JobProgress

DATABASE_ERRORS = (SQLAlchemyError, dbos.error.DBOSException)

_BEAT_S = 0.25
_BEATS_BETWEEN_SIGNS_OF_LIFE = 8


class Stopped(Exception):
    """The job was cancelled or deleted, or another worker has taken it over."""


class JobWatch:
    """A thread of its own reports, so a long step does not look like a dead worker."""

    def __init__(self, job: str) -> None:
        self._job = job
        self._stages: dict[str, tuple[int, int]] = {}
        self._notes: dict[str, None] = {}
        self._over = threading.Event()
        self._reporter = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> Self:
        self._reporter.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self._reporter.join()

    def advance(self, stage: str, done: int, total: int) -> None:
        self._stop_if_over()
        self._stages[stage] = done, total

    def note(self, sentence: str) -> None:
        self._stop_if_over()
        self._notes[sentence] = None  # Kept once, also if the analysis starts again.

    def progress(self) -> JobProgress:
        return JobProgress(stages=self._stages.copy(), notes=list(self._notes))

    def _stop_if_over(self) -> None:
        if self._over.is_set():
            raise Stopped

    def _report(self) -> None:
        attempt, sent, quiet_beats = None, "", 0
        while not self._over.wait(_BEAT_S):
            with suppress(*DATABASE_ERRORS):  # The work goes on without a database.
                row = DBOS.get_workflow_status(self._job)
                # The count rises when another worker takes the job over.
                attempt = attempt or (row and row.recovery_attempts)
                if not row or row.status != "PENDING" or row.recovery_attempts != attempt:
                    return self._over.set()
                # As text, because PostgreSQL's JSON type refuses some characters.
                text, quiet_beats = self.progress().model_dump_json(), quiet_beats + 1
                if text != sent or quiet_beats >= _BEATS_BETWEEN_SIGNS_OF_LIFE:
                    DBOS.update_workflow_attributes(self._job, {"progress": text})
                    sent, quiet_beats = text, 0
