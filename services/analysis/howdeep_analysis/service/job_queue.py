"""Durable jobs on DBOS. Its rows hold only ids and short JSON; the rest is in the `JobStore`.

A job is one step, which DBOS runs again after a crash. That loses little, because the analysis
itself stores each layer as it finishes. So a worker needs no orderly shutdown: stopping is dying.
"""

import logging
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, EnqueueOptions
from prometheus_client import Counter as CounterMetric
from sqlalchemy.exc import SQLAlchemyError

from howdeep_analysis.service.disk_space import DISK_FULL, means_disk_full
from howdeep_analysis.service.job_rows import JobRow
from howdeep_analysis.service.job_runner import JobRunner
from howdeep_analysis.service.job_store import JobStore
from howdeep_analysis.service.job_watch import DATABASE_ERRORS, JobWatch, Stopped
from howdeep_proto.contract.jobs import Job, Submission
from howdeep_proto.errors import (
    ConflictError,
    HowdeepError,
    InputError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)
from howdeep_proto.files.memo import key_of

log = logging.getLogger("howdeep.jobs")

ENDED = CounterMetric("howdeep_jobs_ended", "Jobs that this worker brought to an end", ["outcome"])

MAX_RESUMES = 5
ROUND_S = 2
SILENT_ROUNDS = 15
"""A job whose worker gives no sign for this many rounds goes back into the queue."""
DATABASE_PATIENCE_S = 10
_SWEEP_S = 3600
_NO_ANSWER = "The database of jobs does not answer. Try again later."

# Never change these: DBOS leaves the jobs that were stored under other names unfinished.
_APPLICATION, _VERSION, _QUEUE, _WORKFLOW = "howdeep", "1", "analyses", "analysis"
_COPIES = "copies"
"""The queue of jobs whose results another job has already. They need not wait their turn."""

Result = TypeVar("Result")


class JobQueue:
    """One per process. Threads may share it."""

    def __init__(self, store: JobStore, runner: JobRunner) -> None:
        self._store, self._runner = store, runner
        self._last_round = -float("inf")
        # DBOS starts the next job as soon as one is cancelled, which may still hold its memory.
        self._one_at_a_time = threading.Lock()
        self._database_calls = ThreadPoolExecutor(8)

    def start(self, database_url: str | None, worker: str) -> None:
        """Resumes the jobs that `worker` was running, and takes queued ones from now on."""

        @DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=MAX_RESUMES)
        def analysis(
            job: str, key: str, title: str, submitter: str | None = None
        ) -> dict[str, Any]:
            return DBOS.run_step({"name": "run"}, self._run, job, key)

        self._store.root.mkdir(parents=True, exist_ok=True)
        config: DBOSConfig = {
            "name": _APPLICATION,
            "application_version": _VERSION,
            "executor_id": worker,
            "system_database_url": database_url or f"sqlite:///{self._store.root / 'jobs.sqlite'}",
            "serializer": DBOSPortableJSONSerializer(),  # The default is pickle.
            "log_level": "WARNING",
        }
        try:
            with self._store.disk.using_reserve():
                DBOS(config=config)
                DBOS.launch()
                DBOS.register_queue(_QUEUE, worker_concurrency=1)
                DBOS.register_queue(_COPIES, worker_concurrency=4)
        except DATABASE_ERRORS as error:
            reason = str(error).partition("\n")[0]
            way_out = "HOWDEEP_DATABASE_URL" if database_url else f"the disk of {self._store.root}"
            raise InputError(
                f"Can't open the database of jobs ({reason}). Check {way_out}."
            ) from error
        self._last_round = time.monotonic()
        threading.Thread(target=self._keep_watch, daemon=True).start()
        threading.Thread(target=self._keep_tidy, daemon=True).start()

    def is_ready(self) -> bool:
        return time.monotonic() - self._last_round < 5 * ROUND_S + 5

    def submit(self, submission: Submission) -> Job:
        """The submitter's own job that is doing or has done this work, or else a new one."""
        key, submitter = self._runner.key(submission), submission.submitter
        twins = self._finished_with(key)
        if own := self._first_whole(it for it in twins if submitter and it.submitter == submitter):
            return own.job
        self._store.uploads.make_room(0)
        job, queue = secrets.token_hex(6), _COPIES if self._first_whole(twins) else _QUEUE
        self._store.add_job(job, submission)  # First, so that no deletion takes what is found next.
        if lacking := self._store.uploads.lacking(submission.digests()):
            self._store.remove_job(job)
            raise ConflictError(
                f"{len(lacking):,} of the files are not here. Upload them first; together they "
                "must fit the server's HOWDEEP_UPLOADS_GB."
            )
        options: EnqueueOptions = {
            "queue_name": queue,
            "workflow_name": _WORKFLOW,
            "app_version": _VERSION,
            "workflow_id": job,
            "deduplication_id": key_of(key, submitter or job),
            "duplication_policy": "return-existing",
        }
        arguments = job, key, submission.title, submitter
        first = self._ask(DBOS.enqueue_workflow_with_options, options, *arguments).get_workflow_id()
        if first != job:
            self._store.remove_job(job)
        DBOS.wake_queue(queue)
        return self.job(first)

    def jobs(self) -> list[Job]:
        return [row.job for row in self._rows(sort_desc=True)]

    def job(self, job: str) -> Job:
        if rows := self._rows(workflow_ids=[job]):
            return rows[0].job
        raise NotFoundError(f"There is no job {job!r}. `howdeep jobs` lists them.")

    def cancel(self, job: str) -> Job:
        """A job that has ended stays as it is."""
        if self.job(job).is_active:
            with self._store.disk.using_reserve():
                self._ask(DBOS.cancel_workflow, job)
        return self.job(job)

    def delete(self, job: str) -> None:
        self.cancel(job)
        digests = self._store.remove_job(job)  # First, as it makes room.
        # Removing 80,000 files takes minutes on some disks.
        tidy = self._store.uploads.remove_unused
        threading.Thread(target=tidy, args=(digests, time.time()), daemon=True).start()
        with self._store.disk.using_reserve():
            self._ask(DBOS.delete_workflow, job)

    def _ask(self, call: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
        """DBOS would wait without end for a database that has died or frozen."""
        if not self.is_ready():
            raise UnavailableError(_NO_ANSWER)
        answer = self._database_calls.submit(call, *arguments, **keywords)
        try:
            return answer.result(DATABASE_PATIENCE_S)
        except (TimeoutError, SQLAlchemyError) as error:
            answer.cancel()
            raise UnavailableError(_NO_ANSWER) from error

    def _rows(self, **filters: Any) -> list[JobRow]:
        return [JobRow.of(row) for row in self._ask(DBOS.list_workflows, name=_WORKFLOW, **filters)]

    def _finished_with(self, key: str) -> list[JobRow]:
        return [row for row in self._rows(status="SUCCESS") if row.finished_key == key]

    def _first_whole(self, rows: Iterable[JobRow]) -> JobRow | None:
        """A check unpacks the whole archive, and a class may have submitted the same work."""
        return next((row for row in rows if self._store.has_results(row.job.id)), None)

    def _run(self, job: str, key: str) -> dict[str, Any]:
        """The outcome. A failure is one too, so that nothing tries it again."""
        with suppress(UnavailableError, OSError):  # Then it does the work itself.
            if twin := self._first_whole(self._finished_with(key)):
                self._runner.copy_results(twin.job.id, job)
                return {"key": key, "progress": twin.job.progress.model_dump()}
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
            except Exception as error:
                reason = _explained(job, error)
                outcome["failure"] = {"message": str(reason), "status": reason.status}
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
                jobs = self.jobs()
                self._store.sweep({it.id for it in jobs}, {it.id for it in jobs if it.is_active})
            except (HowdeepError, OSError) as error:
                log.warning("Can't clean up: %s", error)
            time.sleep(_SWEEP_S)


def _explained(job: str, error: Exception) -> HowdeepError:
    if isinstance(error, HowdeepError):
        return error
    if means_disk_full(error):
        return TooLargeError(DISK_FULL)
    log.exception("Job %s met an unexpected error.", job)
    return HowdeepError(f"{error!r}. See the server's log.")
