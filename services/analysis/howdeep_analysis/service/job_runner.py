"""Runs one stored job, and says when two submissions are the same work."""

import hashlib
import math
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import tenacity

import howdeep_analysis
import howdeep_proto
from howdeep_analysis.curves import plan_runs
from howdeep_analysis.given_features import ArraySource
from howdeep_analysis.pipeline import run_analysis
from howdeep_analysis.service.job_store import JobStore
from howdeep_proto.contract.jobs import FeatureFile, Submission
from howdeep_proto.contract.source import FeatureSource
from howdeep_proto.errors import ConflictError, HowdeepError, UnavailableError
from howdeep_proto.feature_files.features import Features
from howdeep_proto.files.memo import key_of
from howdeep_proto.files.outputs import new_file
from howdeep_proto.files.scratch import remove_abandoned, scratch_folder
from howdeep_proto.images.folders import ImageFile, TrialFiles
from howdeep_proto.progress import Notify, Progress
from howdeep_proto.settings import Settings

EXTRACTOR_PATIENCE_S = 15 * 60
_PAUSE_S = 1
_LIBRARIES = ("numpy", "scipy", "pandas", "pillow", "matplotlib", "torch")


def _software_digest() -> str:
    """Of the code itself: two installs from git may differ and have one version number."""
    digest = hashlib.sha256(repr([version(name) for name in _LIBRARIES]).encode())
    for package in (howdeep_analysis, howdeep_proto):
        for path in sorted(Path(package.__path__[0]).rglob("*.*")):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.read_bytes())
    return digest.hexdigest()


class JobRunner:
    def __init__(self, store: JobStore, source: FeatureSource, settings: Settings) -> None:
        self._store, self._source, self._settings = store, source, settings
        self._software = _software_digest()

    def key(self, submission: Submission) -> str:
        """A hash of all that decides the result. Raises for an unknown model or layer."""
        runs = plan_runs(self._source, submission.options) if submission.images else []
        networks = [
            self._source.provenance(it.spec.model, it.spec.layers, it.spec.size).numerics
            for it in runs
        ]
        return key_of(self._software, networks, submission.model_dump(exclude={"submitter"}))

    def copy_results(self, finished: str, job: str) -> None:
        with new_file(self._store.archive(job)) as draft:
            shutil.copyfile(self._store.archive(finished), draft)

    def run(self, job: str, progress: Progress, notify: Notify) -> str:
        """Writes the job's archive, and returns the key that it has now."""
        submission = self._store.submission(job)
        remove_abandoned(self._store.folder(job), of_any_host=True)
        self._verify(submission, progress)
        last_failure = -math.inf

        def check_patience(state: tenacity.RetryCallState) -> None:
            nonlocal last_failure
            error, now = state.outcome and state.outcome.exception(), time.monotonic()
            if now - last_failure > _PAUSE_S + EXTRACTOR_PATIENCE_S:
                state.start_time = now  # The first outage, or another after a long stretch of work.
            last_failure = now
            awaited = "memory" if isinstance(error, MemoryError) else "the extractor"
            if now - state.start_time >= EXTRACTOR_PATIENCE_S:
                raise HowdeepError(f"Gave up waiting for {awaited}. {error}")
            notify(f"Waiting for {awaited}. {error}")

        while_gone = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UnavailableError),
            wait=tenacity.wait_fixed(_PAUSE_S),
            after=check_patience,
        )
        while_gone(self._analyze, job, submission, progress, notify)
        return while_gone(self.key, submission)

    def _verify(self, submission: Submission, progress: Progress) -> None:
        """A table cut short by a power failure would still give numbers."""
        digests, damaged = submission.digests(), 0
        for done, digest in enumerate(digests, 1):
            path = self._store.uploads.path(digest)
            if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() != digest:
                path.unlink(missing_ok=True)
                damaged += 1
            progress("Checking the uploads", done, len(digests))
        if damaged:
            raise ConflictError(
                f"{damaged:,} of its files were lost or damaged on the server. Submit it again."
            )

    def _analyze(self, job: str, asked: Submission, progress: Progress, notify: Notify) -> None:
        def paths(folder: dict[str, str]) -> dict[str, Path]:
            return {name: self._store.uploads.path(folder[name]) for name in sorted(folder)}

        def images(folder: dict[str, str]) -> list[ImageFile]:
            return [ImageFile(name, path, folder[name]) for name, path in paths(folder).items()]

        def features(file: FeatureFile, path: Path) -> Features:
            self._store.uploads.join(file.parts, path)
            return Features.load(path, file.name)

        trials = TrialFiles(paths(asked.trials), list(asked.passed_over), paths(asked.covariates))
        archive = self._store.archive(job)
        with scratch_folder(archive.parent) as scratch:
            out, draft = scratch / "analysis", scratch / archive.name
            rest = self._settings, progress, notify, out, asked.draw
            if asked.features:
                train = asked.train_features
                given = ArraySource(
                    features(asked.features, scratch / "stimuli"),
                    features(train, scratch / "training") if train else None,
                    asked.options,
                )
                run_analysis(given.stimuli, given.training, trials, given.options, given, *rest)
            else:
                stimuli, training = images(asked.images or {}), images(asked.train or {}) or None
                run_analysis(stimuli, training, trials, asked.options, self._source, *rest)
            with ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as bundle:
                for path in sorted(out.rglob("*")):
                    bundle.write(path, path.relative_to(out))
            draft.replace(archive)
