"""Finds the sheets that hold trials in a file or folder, and accounts for the other files."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.columns import check_named_columns, holds_trials, roles_in
from howdeep_analysis.trials.dialects import BIDS_TABLE, SIDE_TABLES, has_columns
from howdeep_analysis.trials.formats import read_sheets, unpack_psiturk
from howdeep_analysis.trials.sheet import Sheet, clean
from howdeep_proto.errors import InputError, TooLargeError, listing
from howdeep_proto.files.text import MAX_FILE_BYTES, MAX_ROWS, read_bytes
from howdeep_proto.images.folders import TrialFiles
from howdeep_proto.images.names import has_image_ending
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.trials import TrialOptions

MAX_TOTAL_BYTES = 2048 * MEGABYTE
MAX_FILES = 20_000


def trial_sheets(source: TrialFiles, options: TrialOptions, audit: TrialAudit) -> Iterator[Sheet]:
    """One sheet per file, in the order of their names."""
    files = {name: path for name, path in source.files.items() if BIDS_TABLE.search(name)}
    files = files or source.files
    passed_over = [*source.passed_over, *(source.files.keys() - files.keys())]
    _check_sizes(files)
    unusable = None
    for name, path in files.items():
        data = read_bytes(path, name)
        sheets = [
            unpack_psiturk(sheet, options, audit)
            for sheet in _named(read_sheets(data, path, name, options), options.sheet)
            if not any(has_columns(sheet.header, names) for names in SIDE_TABLES)
        ]
        usable = [sheet for sheet in sheets if holds_trials(sheet.header, options)]
        if len(usable) > 1:
            titles = listing(sheet.title for sheet in usable)
            raise InputError(f"{name!r} has trials in each of {titles}. Name one with --sheet.")
        if usable:
            audit.files.append(name)
            audit.sha256[name] = hashlib.sha256(data).hexdigest()
            audit.rows_read += len(usable[0])
            if audit.rows_read > MAX_ROWS:
                raise TooLargeError(f"The files have more than the limit of {MAX_ROWS:,} rows.")
            check_named_columns(usable[0], options)
            yield _without_repeated_headers(usable[0], options, audit)
            continue
        likeliest = max(sheets, key=lambda s: len(roles_in(s.header, options)), default=None)
        if likeliest and _may_be_trials(likeliest, options):
            way_out = " If it holds no trials, move it out of the folder." if len(files) > 1 else ""
            raise InputError(f"{_no_trials(likeliest, options)}{way_out}")
        unusable = unusable or likeliest
        passed_over.append(name)
    if not audit.files:
        if unusable:
            raise _no_trials(unusable, options)
        raise InputError(
            f"Found no trials in {listing(passed_over) or 'the empty folder'}. howdeep reads "
            "CSV, TSV, Excel, JSON and SQLite files that have a header and rows, but not "
            "the left-out trials of an experiment. Export other formats as CSV."
        )
    names = listing(sorted(passed_over), 10)
    audit.assume(f"Passed over files with no trials: {names}.", passed_over)


def _may_be_trials(sheet: Sheet, options: TrialOptions) -> bool:
    """Then it must not be passed over."""
    shows_images = any(map(has_image_ending, " ".join(sheet.header).split()))
    return (shows_images and _lacks_header(sheet)) or "correct" in roles_in(sheet.header, options)


def _lacks_header(sheet: Sheet) -> bool:
    """Its first row has numbers, in the same places as the second."""
    rows = (" ".join(row).split() for row in (sheet.header, sheet.cells[:1].ravel()))
    first, second = ([word.strip("-").replace(".", "").isdigit() for word in row] for row in rows)
    return any(first) and first == second


def _without_repeated_headers(sheet: Sheet, options: TrialOptions, audit: TrialAudit) -> Sheet:
    """Files that were joined end to end."""
    image = roles_in(sheet.header, options)["image"][0].column
    repeats = sheet.column(image) == sheet.header[image]
    for row in repeats.nonzero()[0]:
        if [clean(cell).strip('"') for cell in sheet.cells[row]] != sheet.header:
            raise InputError(f"{sheet.place(row)} starts a table with other columns. Split it off.")
    audit.drop("repeats of the header", repeats.sum())
    return sheet.select(~repeats) if repeats.any() else sheet


def _named(sheets: list[Sheet], title: str | None) -> list[Sheet]:
    chosen = [sheet for sheet in sheets if title is None or sheet.title in ("", title)]
    if sheets and not chosen:
        titles = listing(sheet.title for sheet in sheets)
        raise InputError(f"--sheet: {sheets[0].file!r} has no {title!r}. It has {titles}.")
    return chosen


def _check_sizes(files: dict[str, Path]) -> None:
    sizes = {name: path.stat().st_size for name, path in files.items()}
    if large := [name for name, size in sizes.items() if size > MAX_FILE_BYTES]:
        limit = f"the limit of {MAX_FILE_BYTES // MEGABYTE} MB for a trial file"
        raise TooLargeError(f"{listing(large)}: over {limit}. Remove columns, or split it.")
    if len(files) > MAX_FILES or sum(sizes.values()) > MAX_TOTAL_BYTES:
        limit = f"the limit of {MAX_FILES:,} files and {MAX_TOTAL_BYTES // MEGABYTE:,} MB"
        raise TooLargeError(f"The folder is over {limit}. Name one that holds only the trials.")


def _no_trials(sheet: Sheet, options: TrialOptions) -> InputError:
    if _lacks_header(sheet):
        return InputError(
            f"{sheet.file!r} has no header row. Add a first line that names the columns, such as "
            "`image correct rt`, with `correct` as 1 or 0 and no RT for a timeout."
        )
    check_named_columns(sheet, options)
    lacks = "the image. Name it with --image-column"
    if "image" in roles_in(sheet.header, options):
        lacks = "the outcome. Name it with --correct-column, --response-column or --score-column"
    columns = listing((name[:40] for name in sheet.header if name), 30)
    return InputError(f"{sheet.file!r} has no column for {lacks}. Its columns are {columns}.")
