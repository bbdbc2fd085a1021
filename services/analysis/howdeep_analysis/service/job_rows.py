"""A job's row in the database, as DBOS gives it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from dbos import WorkflowStatus

from howdeep_proto.contract.jobs import Job, JobFailure, JobProgress, State

_STATES: dict[str, State] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "SUCCESS": "finished",
    "CANCELLED": "cancelled",
}
_INTERRUPTED = (
    "Its worker stopped again and again while running it, perhaps for lack of memory. "
    "Submit it again to go on from the last finished layer."
)


@dataclass(frozen=True)
class JobRow:
    job: Job
    submitter: str | None
    finished_key: str | None
    """The key of the work that its results answer, if it has any."""

    @classmethod
    def of(cls, row: WorkflowStatus) -> Self:
        assert row.input and row.created_at
        _, _, title, *submitter = row.input["args"]  # Version 1 has no submitter.
        outcome, state = row.output or {}, _STATES.get(row.status, "failed")
        failure = JobFailure(**outcome["failure"]) if "failure" in outcome else None
        if state == "failed":
            failure = JobFailure(message=str(row.error or _INTERRUPTED), status=500)
        job = Job(
            id=row.workflow_id,
            state="failed" if failure else state,
            submitted=datetime.fromtimestamp(row.created_at / 1000, UTC),
            title=title,
            progress=outcome.get("progress")
            or JobProgress.model_validate_json((row.attributes or {}).get("progress", "{}")),
            failure=failure,
        )
        return cls(job, next(iter(submitter), None), outcome.get("key"))
