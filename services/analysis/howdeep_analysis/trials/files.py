"""Finds the sheets that hold trials in a file or folder, and accounts for the other files."""

from collections.abc import Iterator
from pathlib import Path

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.columns import check_named_columns, holds_trials, roles_in
from howdeep_analysis.trials.formats import read_sheets
from howdeep_analysis.trials.records import psiturk_trials
from howdeep_analysis.trials.sheet import (
    MAX_FILE_BYTES,
    MAX_FILES,
    MAX_ROWS,
    MAX_TOTAL_BYTES,
    Sheet,
)
from howdeep_proto.errors import InputError, TooLargeError, listing
from howdeep_proto.images.folders import TrialFiles
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.trials import TrialOptions


def trial_sheets(source: TrialFiles, options: TrialOptions, audit: TrialAudit) -> Iterator[Sheet]:
    """One sheet per file, in the order of their names."""
    files, passed_over = source.files, list(source.passed_over)
    _check_sizes(files)
    unusable = None
    for name, path in files.items():
        sheets = [
            psiturk_trials(sheet, options, audit) if "datastring" in sheet.header else sheet
            for sheet in _named(read_sheets(path, name, options), options.sheet)
        ]
        usable = [sheet for sheet in sheets if holds_trials(sheet.header, options)]
        if len(usable) > 1:
            raise InputError(
                f"{name!r} has trials in each of {listing(sheet.title for sheet in usable)}. "
                "Name one with --sheet, or save each as a file in one folder."
            )
        if usable:
            audit.files.append(name)
            audit.rows_read += len(usable[0])
            if audit.rows_read > MAX_ROWS:
                raise TooLargeError(f"The files have more than the limit of {MAX_ROWS:,} rows.")
            yield usable[0]
            continue
        likeliest = max(sheets, key=lambda s: len(roles_in(s.header, options)), default=None)
        if likeliest and "correct" in roles_in(likeliest.header, options):
            # Somebody's trials, so they must not be passed over.
            way_out = " If it holds no trials, move it out of the folder." if len(files) > 1 else ""
            raise InputError(f"{_no_trials(likeliest, options)}{way_out}")
        unusable = unusable or likeliest
        passed_over.append(name)
    if not audit.files:
        if unusable:
            raise _no_trials(unusable, options)
        raise InputError(
            f"Found no trials in {listing(passed_over) or 'the empty folder'}. howdeep reads "
            "CSV, TSV, Excel, JSON and SQLite files that have a header and rows."
        )
    if passed_over:
        audit.assume(f"Passed over files with no trials: {listing(sorted(passed_over), 10)}.")


def _named(sheets: list[Sheet], title: str | None) -> list[Sheet]:
    chosen = [sheet for sheet in sheets if title is None or sheet.title in ("", title)]
    if sheets and not chosen:
        raise InputError(
            f"--sheet: {sheets[0].file!r} has no {title!r}. "
            f"It has {listing(sheet.title for sheet in sheets)}."
        )
    return chosen


def _check_sizes(files: dict[str, Path]) -> None:
    sizes = {name: path.stat().st_size for name, path in files.items()}
    if large := [name for name, size in sizes.items() if size > MAX_FILE_BYTES]:
        raise TooLargeError(
            f"{listing(large)}: over the limit of {MAX_FILE_BYTES // MEGABYTE} MB for a trial "
            "file. Remove the columns that are not needed, or split it."
        )
    if len(files) > MAX_FILES or sum(sizes.values()) > MAX_TOTAL_BYTES:
        raise TooLargeError(
            f"The folder is over the limit of {MAX_FILES:,} trial files and "
            f"{MAX_TOTAL_BYTES // MEGABYTE:,} MB. Name a folder that holds only the trials."
        )


def _no_trials(sheet: Sheet, options: TrialOptions) -> InputError:
    check_named_columns(sheet, options)
    lacks = (
        "no column for the outcome. Name it with --correct-column, --response-column or "
        "--score-column"
        if "image" in roles_in(sheet.header, options)
        else "no column for the image. Name it with --image-column"
    )
    columns = listing((name[:40] for name in sheet.header if name), 30)
    return InputError(f"{sheet.file!r} has {lacks}. Its columns are {columns}.")
