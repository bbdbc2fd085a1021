"""The client of the analysis service: uploads, submits, follows and fetches."""

import hashlib
import io
import re
import shlex
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import tenacity

from howdeep.remote.connection import Connection, error_for
from howdeep_proto import limits
from howdeep_proto.analysis_folder import new_analysis_folder, read_results
from howdeep_proto.contract.jobs import ANALYSIS_SERVICE, Digests, Job, JobList, Submission
from howdeep_proto.errors import ConflictError, InputError, NotFoundError, UnavailableError
from howdeep_proto.files.memo import key_of
from howdeep_proto.images.folders import ImageFile, TrialFiles, read_file
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.progress import Progress, log
from howdeep_proto.settings import Settings

_BATCH_BYTES = 16 * limits.MEGABYTE
_BATCH_FILES = 500

Read = Callable[[], bytes]
ImagesOrFeatures = Sequence[ImageFile] | Path
"""A path is that of a feature file."""


class JobClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def jobs(self) -> list[Job]:
        return JobList(**self._connection.json("GET", "/jobs")).jobs

    def job(self, job: str) -> Job:
        return Job(**self._connection.json("GET", _path(job)))

    def link(self, job: str) -> str:
        return self._connection.url.rstrip("/") + _path(job)

    def cancel(self, job: str) -> Job:
        return Job(**self._connection.json("POST", f"{_path(job)}/cancel"))

    def delete(self, job: str) -> None:
        self._connection.request("DELETE", _path(job))

    def submit(self, submission: Submission, files: Mapping[str, Read], progress: Progress) -> Job:
        """Submits first, so that a misspelt model is refused before a long upload."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(ConflictError),
            before_sleep=lambda _: self._upload_lacking(files, progress),
            stop=tenacity.stop_after_attempt(4),  # Deleting another job may take shared files away.
            reraise=True,
        )
        body = submission.model_dump(mode="json")
        return Job(**retrying(self._connection.json, "POST", "/jobs", json=body))

    def _upload_lacking(self, files: Mapping[str, Read], progress: Progress) -> None:
        reply = self._connection.json("POST", "/uploads/lacking", json={"digests": list(files)})
        digests = Digests(**reply).digests
        batch, size = [], 0
        for done, digest in enumerate(digests, 1):
            data = files[digest]()
            batch.append(("files", (digest, data)))
            size += len(data)
            if size >= _BATCH_BYTES or len(batch) == _BATCH_FILES or done == len(digests):
                self._connection.request("POST", "/uploads", files=batch)
                progress("Uploading", done, len(digests))
                batch, size = [], 0

    def follow(self, job: str, progress: Progress) -> None:
        """Shows its notes and progress until it has finished, or raises what made it fail."""
        started, shown = time.monotonic(), set()
        while True:
            now = self.job(job)
            notes = now.progress.notes
            if now.state == "queued" and time.monotonic() - started > 2:
                notes = [f"The job {job} waits for its turn.", *notes]
            for note in notes:
                if note not in shown:
                    log.info("%s", note)
                    shown.add(note)
            for stage, (done, total) in now.progress.stages.items():
                progress(stage, done, total)
            if now.failure:
                raise error_for(now.failure.status, now.failure.message)
            if now.state == "cancelled":
                raise ConflictError(f"The job {job} was cancelled. Submit it again to go on.")
            if now.state == "finished":
                return
            time.sleep(min(1, 0.05 + (time.monotonic() - started) / 50))  # Ever less often.

    def fetch(self, job: str, draft: Path) -> None:
        data = self._connection.request("GET", f"{_path(job)}/archive").content
        try:
            # It drops `..`, roots and drives from names and makes no links, so nothing gets out.
            ZipFile(io.BytesIO(data)).extractall(draft)
        except BadZipFile as error:
            raise ConflictError(
                f"The results of {job} are damaged ({error}). Delete the job and submit it again."
            ) from error
        read_results(draft)


def _path(job: str) -> str:
    if not re.fullmatch("[0-9a-f]{12}", job):
        raise NotFoundError(f"{job!r} is not the id of a job. `howdeep jobs` lists them.")
    return f"/jobs/{job}"


@contextmanager
def open_server(url: str) -> Iterator[JobClient]:
    with closing(Connection(url, ANALYSIS_SERVICE, Settings().api_key)) as connection:
        yield JobClient(connection)


@contextmanager
def way_back(job: str, url: str, out: Path | None) -> Iterator[None]:
    """When the user or the network breaks off, says how to get back to the job."""
    try:
        yield
    except (KeyboardInterrupt, UnavailableError):
        command = ["howdeep", "jobs", "fetch", job, "--server", url, "--out", str(out or "DIR")]
        log.warning("The job stays on the server. To get back to it:\n  %s", shlex.join(command))
        raise


def analyze_on_server(
    url: str,
    stimuli: ImagesOrFeatures,
    training: ImagesOrFeatures | None,
    trials: TrialFiles,
    options: AnalysisOptions,
    progress: Progress,
    out: Path,
    draw: bool = True,
) -> None:
    """Writes what `run_analysis` would write to `out`."""
    for name, path in trials.files.items():
        if (journal := Path(f"{path}-wal")).exists() and journal.stat().st_size:
            raise InputError(
                f"Part of the database {name!r} is still in its -wal file. Stop the program that "
                "writes to it, or name a copy made with sqlite3's .backup."
            )
    with new_analysis_folder(out) as draft, open_server(url) as server:
        files: dict[str, Read] = {}

        def digests(stage: str, folder: Mapping[str, Read]) -> dict[str, str]:
            found = {}
            for name, read in folder.items():
                found[name] = digest = hashlib.sha256(read()).hexdigest()
                files[digest] = read
                progress(f"Hashing {stage}", len(found), len(folder))
            return found

        def tables(stage: str, paths: Mapping[str, Path]) -> dict[str, str]:
            return digests(
                stage, {name: partial(read_file, name, it) for name, it in paths.items()}
            )

        def listed(stage: str, given: ImagesOrFeatures) -> object:
            if not isinstance(given, Path):
                return digests(stage, {image.name: image.read for image in given})
            starts = range(0, given.stat().st_size or 1, _BATCH_BYTES)
            parts = digests(stage, {str(at): partial(_read_part, given, at) for at in starts})
            return {"name": given.name, "parts": list(parts.values())}

        names = ("features", "train_features") if isinstance(stimuli, Path) else ("images", "train")
        submission = Submission.checked(
            **{names[0]: listed("stimuli", stimuli)},
            **{names[1]: listed("training images", training) if training else None},
            trials=tables("trials", trials.files),
            covariates=tables("covariates", trials.covariates),
            passed_over=trials.passed_over,
            options=options,
            draw=draw,
            submitter=_submitter(out if draw else Path()),
        )
        job = server.submit(submission, files, progress).id
        log.info("In a browser: %s", server.link(job))
        with way_back(job, url, out if draw else None):
            server.follow(job, progress)
            server.fetch(job, draft)


def _submitter(folder: Path) -> str:
    """The same command finds its job again, and nobody else's command does."""
    return key_of(socket.gethostname(), str(Path.home()), str(folder.resolve()))[:32]


def _read_part(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(_BATCH_BYTES)
