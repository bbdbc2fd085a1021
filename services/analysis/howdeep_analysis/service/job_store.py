"""The files of jobs: uploads under their digests, and a folder per job. Workers share them.

Only digests and job ids become paths. Names that a client chose never do.
"""

import hashlib
import json
import os
import re
import secrets
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from howdeep_proto.contract.jobs import Submission
from howdeep_proto.errors import ConflictError, InputError
from howdeep_proto.files.outputs import new_file
from howdeep_proto.files.versions import check_version

FORMAT_VERSION = 2
GRACE_S = 24 * 3600
"""How long an upload waits for the job that will refer to it."""

_RECORD = "job.json"
_QUOTED_DIGEST = re.compile(r'"([0-9a-f]{64})"')


class JobStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def upload(self, digest: str) -> Path:
        return self.root / "uploads" / digest[:2] / digest

    def archive(self, job: str) -> Path:
        return self.root / "runs" / job / "analysis.zip"

    def add_upload(self, digest: str, data: BinaryIO) -> None:
        found = hashlib.file_digest(data, "sha256").hexdigest()  # type: ignore[call-overload]
        if found != digest:
            raise InputError(
                f"The file sent as {digest[:64]!r} has the SHA-256 {found}. Name each file by its "
                "digest, and do not change it during the upload."
            )
        data.seek(0)
        # Not `new_file`, whose scratch folder takes most of the time of a small upload.
        draft = self.upload(found).with_suffix(f".{secrets.token_hex(8)}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            shutil.copyfileobj(data, file)
        draft.replace(self.upload(found))

    def join_uploads(self, digests: Iterable[str], path: Path) -> None:
        with path.open("wb") as whole:
            for digest in digests:
                whole.write(self.upload(digest).read_bytes())

    def lacking(self, digests: Iterable[str]) -> list[str]:
        """Those that are not here. The others get a new period of grace."""
        absent = []
        for digest in digests:
            try:
                os.utime(self.upload(digest))
            except FileNotFoundError:
                absent.append(digest)
        return absent

    def add_job(self, job: str, submission: Submission) -> None:
        record = {"format_version": FORMAT_VERSION, "submission": submission.model_dump()}
        with new_file(self.archive(job).with_name(_RECORD)) as draft:
            draft.write_text(json.dumps(record))

    def submission(self, job: str) -> Submission:
        record = json.loads(self.archive(job).with_name(_RECORD).read_bytes())
        check_version(record["format_version"], FORMAT_VERSION, "The job", ConflictError)
        return Submission.checked(**record["submission"])

    def remove_job(self, job: str) -> list[Path]:
        """Returns its uploads, which stay."""
        folder = self.archive(job).parent
        uploads = [self.upload(digest) for digest in _digests_in(folder / _RECORD)]
        shutil.rmtree(folder, ignore_errors=True)
        return uploads

    def sweep(self, jobs: Collection[str]) -> None:
        """Removes what none of `jobs` needs, once its grace has run out."""
        expired = time.time() - GRACE_S
        for folder in self.root.glob("runs/*"):
            # A finished analysis stays even if the database has lost it.
            if folder.name not in jobs and not self.archive(folder.name).exists():
                _remove_if_untouched(folder, expired)
        self.remove_unused(self.root.glob("uploads/*/*"), expired)

    def remove_unused(self, uploads: Iterable[Path], untouched_since: float) -> None:
        """A submission touches its files, so one that arrives meanwhile keeps them."""
        used = set().union(*map(_digests_in, self.root.glob(f"runs/*/{_RECORD}")))
        for path in uploads:
            if path.name not in used:
                _remove_if_untouched(path, untouched_since)


def _digests_in(record: Path) -> set[str]:
    """Found as text, so that the files of a job in a newer format are safe too."""
    try:
        return set(_QUOTED_DIGEST.findall(record.read_text()))
    except FileNotFoundError:
        return set()


def _remove_if_untouched(path: Path, since: float) -> None:
    remove = shutil.rmtree if path.is_dir() else Path.unlink
    with suppress(FileNotFoundError):  # Another worker was quicker.
        if path.stat().st_mtime < since:
            remove(path)
