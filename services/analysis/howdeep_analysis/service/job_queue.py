"""Durable jobs on DBOS. Its rows hold only ids and short JSON; the rest is in the `JobStore`.

A job is one step, which DBOS runs again after a crash. That loses little, because the analysis
itself stores each layer as it finishes. So a worker needs no orderly shutdown: stopping is dying.
"""

import logging
import secrets
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from typing import Any

from dbos import DBOS, DBOSPortableJSONSerializer, WorkflowStatus
from prometheus_client import Counter as CounterMetric

from howdeep_analysis.service.job_runner import JobRunner
from howdeep_analysis.service.job_store import JobStore
from howdeep_analysis.service.job_watch import DATABASE_ERRORS, JobWatch, Stopped
from howdeep_proto.contract.jobs import Job, JobFailure, JobProgress, State, Submission
from howdeep_proto.errors import (
    ConflictError,
    HowdeepError,
    InputError,
    NotFoundError,
    UnavailableError,
)

log = logging.getLogger("howdeep.jobs")

ENDED = CounterMetric("howdeep_jobs_ended", "Jobs that this worker brought to an end", ["outcome"])

MAX_RESUMES = 5
ROUND_S = 2
SILENT_ROUNDS = 15
"""A job whose worker gives no sign for this many rounds goes back into the queue."""
_SWEEP_S = 3600

# Never change these: DBOS leaves the jobs that were stored under other names unfinished.
_APPLICATION, _VERSION, _QUEUE, _WORKFLOW = "howdeep", "1", "analyses", "analysis"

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


class JobQueue:
    """One per process. Threads may share it."""

    def __init__(self, store: JobStore, runner: JobRunner) -> None:
        self._store, self._runner = store, runner
        self._last_round = -float("inf")
        # DBOS starts the next job as soon as one is cancelled, which may still hold its memory.
        self._one_at_a_time = threading.Lock()

    def start(self, database_url: str | None, worker: str) -> None:
        """Resumes the jobs that `worker` was running, and takes queued ones from now on."""

        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=MAX_RESUMES)
        def analysis(job: str, key: str, title: str) -> dict[str, Any]:
            return DBOS.run_step({"name": "run"}, self._run, job, key)

        self._store.root.mkdir(parents=True, exist_ok=True)
        try:
            DBOS(
                config={
                    "name": _APPLICATION,
                    "application_version": _VERSION,
                    "executor_id": worker,
                    "system_database_url": database_url
                    or f"sqlite:///{self._store.root / 'jobs.sqlite'}",
                    "serializer": DBOSPortableJSONSerializer(),  # The default is pickle.
                    "log_level": "WARNING",
                }
            )
            DBOS.launch()
            DBOS.register_queue(_QUEUE, worker_concurrency=1)
        except DATABASE_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"Can't open the database of jobs ({reason}). Check HOWDEEP_DATABASE_URL."
            ) from error
        self._last_round = time.monotonic()
        threading.Thread(target=self._keep_watch, daemon=True).start()
        threading.Thread(target=self._keep_tidy, daemon=True).start()

    def is_ready(self) -> bool:
        return time.monotonic() - self._last_round < 5 * ROUND_S + 5

    def submit(self, submission: Submission) -> Job:
        """The job that is doing or has done this work, or else a new one."""
        key = self._runner.key(submission)
        for row in self._rows(status="SUCCESS"):
            is_same_work = (row.output or {}).get("key") == key
            if is_same_work and self._store.archive(row.workflow_id).exists():
                return _job(row)
        if lacking := self._store.lacking(submission.digests()):
            raise ConflictError(f"{len(lacking):,} of the files are not here. Upload them first.")
        job = secrets.token_hex(6)
        self._store.add_job(job, submission)
        first_with_key = DBOS.enqueue_workflow_with_options(
            {
                "queue_name": _QUEUE,
                "workflow_name": _WORKFLOW,
                "app_version": _VERSION,
                "workflow_id": job,
                "deduplication_id": key,
                "duplication_policy": "return-existing",
            },
            job,
            key,
            submission.title,
        ).get_workflow_id()
        if first_with_key != job:
            self._store.remove_job(job)
        DBOS.wake_queue(_QUEUE)
        return self.job(first_with_key)

    def jobs(self) -> list[Job]:
        return [_job(row) for row in self._rows(sort_desc=True)]

    def job(self, job: str) -> Job:
        if rows := self._rows(workflow_ids=[job]):
            return _job(rows[0])
        raise NotFoundError(f"There is no job {job!r}. `howdeep jobs` lists them.")

    def cancel(self, job: str) -> Job:
        """A job that has ended stays as it is."""
        if self.job(job).state in ("queued", "running"):
            DBOS.cancel_workflow(job)
        return self.job(job)

    def delete(self, job: str) -> None:
        self.cancel(job)
        DBOS.delete_workflow(job)
        uploads = self._store.remove_job(job)
        # Removing 80,000 files takes minutes on some disks.
        tidy = self._store.remove_unused
        threading.Thread(target=tidy, args=(uploads, time.time()), daemon=True).start()

    def _rows(self, **filters: Any) -> list[WorkflowStatus]:
        if not self.is_ready():  # DBOS would wait without end.
            raise UnavailableError("The database of jobs does not answer. Try again later.")
        return DBOS.list_workflows(name=_WORKFLOW, **filters)

    def _run(self, job: str, key: str) -> dict[str, Any]:
        """The outcome. A failure is one too, so that nothing tries it again."""
        outcome: dict[str, Any] = {}
        ending = "failed"
        with JobWatch(job) as watch, self._one_at_a_time:
            log.info("Job %s starts.", job)
            try:
                final_key = self._runner.run(job, watch.advance, watch.note)
                # If the weights changed on the way, the result answers no later submission.
                outcome["key"] = key if final_key == key else None
                ending = "finished"
            except Stopped:
                ending = "stopped"
                outcome["failure"] = {"message": "It was stopped.", "status": 409}
            except HowdeepError as error:
                outcome["failure"] = {"message": str(error), "status": error.status}
            except Exception as error:
                log.exception("Job %s met an unexpected error.", job)
                outcome["failure"] = {"message": f"{error!r}. See the server's log.", "status": 500}
        log.info("Job %s ends. %s", job, outcome.get("failure", {}).get("message", "Finished."))
        ENDED.labels(ending).inc()
        return outcome | {"progress": watch.progress().model_dump()}

    def _keep_watch(self) -> None:
        """DBOS resumes a job only when its own worker returns, and a replaced one never does."""
        silent_rounds: Counter[tuple[str | None, int | None]] = Counter()
        while True:
            try:
                running = DBOS.list_workflows(status="PENDING", load_input=False)
                self._last_round = time.monotonic()
                # Rounds are counted, not seconds, so that no two clocks need to agree.
                last_signs = [(row.executor_id, row.updated_at) for row in running]
                silent_rounds = Counter({sign: silent_rounds[sign] + 1 for sign in last_signs})
                for (worker, _), rounds in silent_rounds.items():
                    if worker and rounds > SILENT_ROUNDS:
                        log.warning("The worker %s is silent; its job is queued again.", worker)
                        DBOS.recover_workflows([worker])
            except DATABASE_ERRORS as error:
                log.warning("The database of jobs fails: %s", error)
            time.sleep(ROUND_S)

    def _keep_tidy(self) -> None:
        while True:
            try:
                self._store.sweep({job.id for job in self.jobs()})
            except (HowdeepError, OSError, *DATABASE_ERRORS) as error:
                log.warning("Can't clean up: %s", error)
            time.sleep(_SWEEP_S)


def _job(row: WorkflowStatus) -> Job:
    assert row.input and row.created_at
    _, _, title = row.input["args"]
    outcome, state = row.output or {}, _STATES.get(row.status, "failed")
    failure = JobFailure(**outcome["failure"]) if "failure" in outcome else None
    if state == "failed":
        failure = JobFailure(message=str(row.error or _INTERRUPTED), status=500)
    return Job(
        id=row.workflow_id,
        state="failed" if failure else state,
        submitted=datetime.fromtimestamp(row.created_at / 1000, UTC),
        title=title,
        progress=outcome.get("progress")
        or JobProgress.model_validate_json((row.attributes or {}).get("progress", "{}")),
        failure=failure,
    )
