"""The account of what was assumed and dropped while trials were read."""

from pydantic import BaseModel


class Dropped(BaseModel):
    reason: str
    rows: int


class TrialAudit(BaseModel):
    """`rows_read` less all that was dropped is `rows_kept`."""

    files: list[str] = []
    """Names under the folder that was read."""
    rows_read: int = 0
    assumed: list[str] = []
    """Whole sentences."""
    dropped: list[Dropped] = []
    """In the order of the steps. Timeouts are trials, so they are not among these."""
    rows_kept: int = 0

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumed:
            self.assumed.append(sentence)

    def drop(self, reason: str, rows: int) -> None:
        for step in self.dropped:
            if step.reason == reason:
                step.rows += rows
                return
        if rows:
            self.dropped.append(Dropped(reason=reason, rows=rows))

    def lines(self) -> list[str]:
        source = repr(self.files[0]) if len(self.files) == 1 else f"{len(self.files):,} files"
        return [
            f"Read {self.rows_read:,} rows from {source} and kept {self.rows_kept:,}.",
            *(f"Dropped {step.rows:,}: {step.reason}." for step in self.dropped),
            *self.assumed,
        ]
