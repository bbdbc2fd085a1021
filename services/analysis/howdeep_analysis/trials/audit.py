"""The account of what was assumed and dropped while trials were read."""

from typing import Literal, SupportsInt

import pandas as pd
from pydantic import BaseModel

from howdeep_proto.errors import InputError

Exclusion = Literal[
    "keep", "drop", "practice", "unfinished", "unmatched", "copies", "repeats", "no_score",
    "faster", "slower", "accuracy", "participants", "images",
]  # fmt: skip
"""What a paper must report. The last two count people and stimuli, and the others trials."""


class Dropped(BaseModel):
    reason: str
    rows: int


class TrialAudit(BaseModel):
    """`rows_read` less all that was dropped is `rows_kept`."""

    files: list[str] = []
    """Names under the folder that was read."""
    sha256: dict[str, str] = {}
    """Of the very bytes that were read, by file."""
    rows_read: int = 0
    assumed: list[str] = []
    """Whole sentences."""
    dropped: list[Dropped] = []
    """In the order of the steps. Timeouts are trials, so they are not among these."""
    excluded: dict[Exclusion, int] = {}
    """Unlike `dropped`, without the rows that never were trials."""
    rows_kept: int = 0
    collapsed: bool = False
    """Responses that name one of many classes were read as target or distractor."""

    def assume(self, sentence: str, applies: object = True) -> None:
        if applies and sentence not in self.assumed:
            self.assumed.append(sentence)

    def exclude(self, kind: Exclusion, count: SupportsInt) -> None:
        self.excluded[kind] = self.excluded.get(kind, 0) + int(count)

    def drop(self, reason: str, rows: SupportsInt, kind: Exclusion | None = None) -> None:
        if kind:
            self.exclude(kind, rows)
        if step := next((step for step in self.dropped if step.reason == reason), None):
            step.rows += int(rows)
        elif rows:
            self.dropped.append(Dropped(reason=reason, rows=int(rows)))

    def without(
        self,
        rows: pd.DataFrame,
        dropped: "pd.Series[bool]",
        reason: str,
        kind: Exclusion | None = None,
    ) -> pd.DataFrame:
        self.drop(reason, dropped.sum(), kind)
        if dropped.all():
            raise InputError(f"No trials are left. {' '.join(self.lines())}")
        return rows[~dropped] if dropped.any() else rows

    def lines(self) -> list[str]:
        source = repr(self.files[0]) if len(self.files) == 1 else f"{len(self.files):,} files"
        return [
            f"Read {self.rows_read:,} rows from {source} and kept {self.rows_kept:,}.",
            *(f"Dropped {step.rows:,}: {step.reason}." for step in self.dropped),
            *self.assumed,
        ]
