"""The unfinished output of `howdeep extract`, from which a rerun goes on.

`FILE.partial` holds the draft and a journal in JSON lines: first the layout, then a line for each
batch with its images' digests and the checksums of the rows so far. Rows count only up to the first
batch in which anything differs.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from howdeep_proto.contract.features import Failure
from howdeep_proto.errors import ConflictError, HowdeepError
from howdeep_proto.feature_files.draft import Draft
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.feature_files.writing import Rows, texts_of
from howdeep_proto.files.memo import key_of
from howdeep_proto.files.outputs import check_is_no_folder, replace_file
from howdeep_proto.files.scratch import locked, remove_abandoned
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.progress import Progress, log

_OWN_FILES = "howdeep-*"


class _Step(NamedTuple):
    """The state after a batch."""

    lines: int
    images: int
    rows: int
    checksums: dict[str, int]


class PartialOutput:
    def __init__(self, folder: Path, ending: str, images: Sequence[ImageFile]) -> None:
        self._path, self._journal = folder / f"howdeep-rows{ending}", folder / "howdeep-journal"
        self._images = images
        self._draft: Draft | None = None
        self._failures: list[Failure] = []
        self._done = 0

    def holds_rows(self) -> bool:
        """That a rerun could use: it always computes the last batch again."""
        return self._journal.exists() and self._journal.read_bytes().count(b"\n") > 2

    def resume(self, header: Header, skip_bad: bool, progress: Progress) -> int:
        """How many of the first images are done already, under this very header."""
        lines = self._journal.read_bytes().splitlines(keepends=True)
        steps: list[_Step] = []
        with suppress(OSError, ValueError, LookupError, TypeError):  # Damage ends what counts.
            draft = self._reopen(header, json.loads(lines[0]))
            for step in self._verified(draft, lines, skip_bad):
                steps.append(step)
                progress("Checking the earlier rows", step.lines, len(lines))
        # At least one good image is left to do, so that the run ends like any other.
        steps = [step for step in steps if step.rows < steps[-1].rows]
        if not steps:
            log.info("Starting over: the options, weights or images are not those of last time.")
            return 0
        kept, self._done, draft.rows, draft.checksums = steps[-1]
        self._draft = draft
        self._failures = [
            Failure(**it) for line in lines[1:kept] for it in json.loads(line)["failures"]
        ]
        os.truncate(self._journal, sum(map(len, lines[:kept])))
        log.info("Resuming after the %s images that are done.", f"{self._done:,}")
        return self._done

    def _reopen(self, header: Header, stored: dict[str, Any]) -> Draft:
        if stored["key"] != _key(header) or len(stored["images"]) < len(self._images):
            raise ValueError("other features, or no room for them")
        shapes = {layer: tuple(shape) for layer, shape in stored["row_shapes"].items()}
        return Draft(self._path, header, texts_of(stored["images"], ()), shapes, stored["starts"])

    def _verified(self, draft: Draft, lines: Sequence[bytes], skip_bad: bool) -> Iterator[_Step]:
        done = 0
        for count, batch in enumerate(map(json.loads, lines[1:]), 2):
            images = self._images[done : done + len(batch["images"])]
            now = [[image.name, _digest(image)] for image in images]
            if now != batch["images"] or (batch["failures"] and not skip_bad):
                return
            rows = len(images) - len(batch["failures"])
            draft.count_as_written(draft.read(draft.rows, draft.rows + rows))
            if draft.checksums != batch["checksums"]:
                return
            done += len(images)
            yield _Step(count, done, draft.rows, dict(draft.checksums))

    def write(self, header: Header, batches: Iterable[Rows]) -> None:
        """`batches` go on from where `resume` said."""
        if self._draft and _key(header) != _key(self._draft.header):
            raise ConflictError("The weights or the device changed meanwhile. Run it again.")
        noted = self._done, len(self._failures)
        for batch in batches:
            self._done += len(batch.names) + len(batch.failures)
            self._failures += batch.failures
            if batch.names:  # Failures wait for the next line.
                self._draft = self._draft or self._start(header, batch)
                self._draft.append(batch.features)
                images = [[it.name, it.known_sha256] for it in self._images[noted[0] : self._done]]
                failures = [asdict(failure) for failure in self._failures[noted[1] :]]
                self._note(images=images, failures=failures, checksums=self._draft.checksums)
                noted = self._done, len(self._failures)

    def _start(self, header: Header, batch: Rows) -> Draft:
        self._journal.unlink(missing_ok=True)
        names = [image.name for image in self._images]
        shapes = {layer: values.shape[1:] for layer, values in batch.features.items()}
        draft = Draft.create(self._path, header, texts_of(names, ()), shapes)
        self._note(key=_key(header), images=names, row_shapes=shapes, starts=draft.starts)
        return draft

    def _note(self, **line: object) -> None:
        with self._journal.open("ab") as journal:
            journal.write(f"{json.dumps(line)}\n".encode())

    def finish(self) -> Path:
        assert self._draft
        failed = {failure.name for failure in self._failures}
        texts = texts_of([it.name for it in self._images if it.name not in failed], self._failures)
        if texts == self._draft.texts:
            return self._draft.finish()
        return self._draft.copy(self._path.with_stem("howdeep-copy"), texts).finish()


@contextmanager
def partial_output(out: Path, images: Sequence[ImageFile]) -> Iterator[PartialOutput]:
    """It becomes `out` if the block ends well."""
    check_is_no_folder(out)
    folder = out.with_name(f"{out.name}.partial")
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(out.parent)
    partial = PartialOutput(folder, out.suffix, images)
    with ExitStack() as ending:
        ending.callback(_remove_if_empty, folder)
        try:
            ending.enter_context(locked(folder / "lock", wait=False))
        except TimeoutError:
            raise ConflictError(f"Another run is writing {str(out)!r}. Wait for it.") from None
        is_kept = False
        try:
            yield partial
            replace_file(partial.finish(), out)
        except BaseException:
            if is_kept := partial.holds_rows():
                log.warning("The rows so far are in %s. A rerun goes on from there.", folder)
            raise
        finally:
            for path in [] if is_kept else list(folder.glob(_OWN_FILES)):
                path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _key(header: Header) -> str:
    """All that decides the rows, besides the images."""
    assert header.provenance
    about = header.model_dump(mode="json", exclude={"provenance"})
    return key_of(header.provenance.numerics, list(header.layers), about)


def _digest(image: ImageFile) -> str:
    with suppress(HowdeepError):
        return image.sha256
    return ""
