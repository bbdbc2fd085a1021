"""The files of jobs: uploads under their digests, and a folder per job. Workers share them.

Only digests and job ids become paths. Names that a client chose never do.
"""

import json
import re
import shutil
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from howdeep_analysis.service.disk_space import DiskSpace
from howdeep_analysis.service.uploads import GRACE_S, Uploads, remove_if_untouched
from howdeep_proto.analysis_folder import RESULTS
from howdeep_proto.contract.jobs import Submission
from howdeep_proto.errors import ConflictError, NotFoundError
from howdeep_proto.files.scratch import remove_abandoned
from howdeep_proto.files.versions import check_version
from howdeep_proto.settings import Settings

FORMAT_VERSION = 2

_RECORD = "job.json"
_QUOTED_DIGEST = re.compile(rb'"([0-9a-f]{64})"')
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
"""What zipfile raises for a changed byte, depending on where it lies."""


class JobStore:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.home.resolve() / "jobs"
        self.disk = DiskSpace(self.root)
        cap_bytes = settings.uploads_gb * 1e9
        self.uploads = Uploads(self.root / "uploads", cap_bytes, self.disk, self._used_digests)

    def folder(self, job: str) -> Path:
        return self.root / "runs" / job

    def archive(self, job: str) -> Path:
        return self.folder(job) / "analysis.zip"

    def has_results(self, job: str) -> bool:
        """Whether the archive is there and all its checksums hold."""
        with suppress(*_DAMAGE), ZipFile(self.archive(job)) as archive:
            return RESULTS in archive.namelist() and archive.testzip() is None
        return False

    def result(self, job: str, name: str) -> bytes | None:
        """One file of the archive, or None if it has no such file. Its checksum must hold."""
        with suppress(*_DAMAGE), ZipFile(self.archive(job)) as archive:
            if RESULTS in (names := archive.namelist()):
                return archive.read(name) if name in names else None
        raise lost_results(job)

    def add_job(self, job: str, submission: Submission) -> None:
        record = {"format_version": FORMAT_VERSION, "submission": submission.model_dump()}
        self.folder(job).mkdir(parents=True)
        (self.folder(job) / _RECORD).write_text(json.dumps(record))

    def submission(self, job: str) -> Submission:
        try:
            record = json.loads((self.folder(job) / _RECORD).read_bytes())
            check_version(record["format_version"], FORMAT_VERSION, "The job", ConflictError)
            return Submission.checked(**record["submission"])
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            raise ConflictError("The job was damaged on the server. Submit it again.") from error

    def remove_job(self, job: str) -> set[str]:
        """Returns the digests of its uploads, which stay."""
        digests = _digests_in(self.folder(job) / _RECORD)
        shutil.rmtree(self.folder(job), ignore_errors=True)
        return digests

    def sweep(self, jobs: Collection[str], active: Collection[str]) -> None:
        """Removes what none of `jobs` needs. An `active` one clears its scratch as it starts."""
        for folder in self.root.glob("runs/*"):
            is_finished = self.archive(folder.name).exists() and (folder / _RECORD).exists()
            if folder.name in jobs and folder.name not in active:
                remove_abandoned(folder, of_any_host=True)
            # A finished analysis stays even if the database has lost it.
            elif folder.name not in jobs and not is_finished:
                remove_if_untouched(folder, time.time() - GRACE_S)
        self.uploads.sweep()

    def _used_digests(self) -> set[str]:
        return set[str]().union(*map(_digests_in, self.root.glob(f"runs/*/{_RECORD}")))


def lost_results(job: str) -> NotFoundError:
    return NotFoundError(
        f"The results of {job} were lost or damaged on the server. Submit it again."
    )


def _digests_in(record: Path) -> set[str]:
    """Found as text, so that the files of a job in a newer format are safe too."""
    try:
        return {digest.decode() for digest in _QUOTED_DIGEST.findall(record.read_bytes())}
    except FileNotFoundError:
        return set()
