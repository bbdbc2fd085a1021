"""What one can ask the analysis service for, and what it answers."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from howdeep_proto.message import Message, Reply
from howdeep_proto.options.analysis import AnalysisOptions

ANALYSIS_SERVICE = "howdeep analysis"
MAX_FILES_PER_FOLDER = 1_000_000

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""The SHA-256 of a file's bytes."""
JobId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Name = Annotated[str, Field(min_length=1, max_length=4096)]
"""A path under its folder, with forward slashes. The service uses it as text only."""
Folder = Annotated[dict[Name, Digest], Field(min_length=1, max_length=MAX_FILES_PER_FOLDER)]

State = Literal["queued", "running", "finished", "failed", "cancelled"]


class Digests(Message):
    digests: list[Digest] = Field(max_length=3 * MAX_FILES_PER_FOLDER)


class FeatureFile(Message):
    """Uploaded in parts, as it may be larger than a request."""

    name: Name
    """Its ending gives its format."""
    parts: list[Digest] = Field(min_length=1, max_length=MAX_FILES_PER_FOLDER)


class Submission(Message):
    """An analysis of files that were uploaded before."""

    images: Folder | None = None
    """Name -> digest. The part of a name before its first slash is the class."""
    trials: dict[Name, Digest] = Field(max_length=MAX_FILES_PER_FOLDER)
    train: Folder | None = None
    features: FeatureFile | None = None
    """In place of `images`."""
    train_features: FeatureFile | None = None
    """In place of `train`, and only with `features`."""
    passed_over: list[Name] = Field(default_factory=list, max_length=MAX_FILES_PER_FOLDER)
    """Other files in the folder of trials, for the audit."""
    covariates: dict[Name, Digest] = Field(default_factory=dict, max_length=20)
    """The tables that `options.control_for` names."""
    options: AnalysisOptions = AnalysisOptions()
    draw: bool = True
    """Without it there are no figures and no report."""
    submitter: str | None = Field(default=None, pattern=r"^[ -~]{1,200}$")
    """Any text that is yours alone. With it, submitting the same work again returns your job."""

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        try:
            self.options.model_dump_json()
        except ValueError:
            raise ValueError("an option holds text that is not valid Unicode") from None
        return self

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        has_images, has_features = self.images or self.train, self.features or self.train_features
        if (has_images and has_features) or not (self.images or self.features):
            raise ValueError("give `images` and `train`, or `features` and `train_features`")
        return self

    @property
    def title(self) -> str:
        if self.features:
            return f"the features in {self.features.name}"
        return f"{', '.join(self.options.model)} on {len(self.images or ()):,} images"

    def digests(self) -> set[str]:
        folders = [
            it.values() for it in (self.images, self.trials, self.train, self.covariates) if it
        ]
        parts = [it.parts for it in (self.features, self.train_features) if it]
        return set[str]().union(*folders, *parts)


class JobProgress(Reply):
    stages: dict[str, tuple[int, int]] = Field(default_factory=dict)
    """Each stage so far, in order, with its steps done and its steps in all."""
    notes: list[str] = Field(default_factory=list)
    """What a local run would have logged."""


class JobFailure(Reply):
    message: str
    status: int
    """The kind of error, as an HTTP status: 422 is bad input."""


class Job(Reply):
    id: JobId
    state: State
    submitted: datetime
    title: str
    progress: JobProgress
    failure: JobFailure | None

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")


class JobList(Reply):
    jobs: list[Job]
    """Newest first."""
