"""One file -> sheets of text. Its content decides the format, not its ending."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_filled
from howdeep_analysis.trials.columns import holds_trials, roles_in
from howdeep_analysis.trials.dialects import UNREADABLE
from howdeep_analysis.trials.sheet import Sheet, clean
from howdeep_proto.errors import InputError
from howdeep_proto.files import text as saved
from howdeep_proto.files.sqlite import sqlite_uri
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.experiment import STUDY_APPLICATION_ID
from howdeep_proto.options.trials import TrialOptions

Record = Mapping[str, Any]

_HEADER_WITHIN = 100
JSON_LINE = "json_line"  # The column that numbers JSON values which each hold several trials.
# psiTurk's trialdata.csv has no header.
_TRIALDATA_HEADER = ("uniqueid", "current_trial", "dateTime", "trialdata")
_TRIALDATA_ROW = re.compile(r"""[^,\n]+,\d+,\d{10,},"?[{\[]""")
_NEXT_VALUE = re.compile(r"[^\s,]")
_FINISHED = {"3", "4", "5", "7"}  # psiTurk's completed, submitted, credited and paid a bonus.
_SESSION_FIELDS = ("workerid", "cond", "counterbalance", "codeversion")


def read_sheets(data: bytes, path: Path, file: str, options: TrialOptions) -> list[Sheet]:
    # In UTF-16, these openings have a zero byte between their letters.
    opening = data[:64].replace(b"\0", b"").lstrip(b"\xff\xfe\xef\xbb\xbf")
    for start, what in UNREADABLE.items():
        if re.match(start, opening):
            raise InputError(f"{file!r} is {what}.")
    if saved.is_workbook(data):
        return [_below_header(file, options, *table) for table in saved.workbook_rows(data, file)]
    try:
        if data.startswith(b"SQLite format 3\0"):
            return list(_database(path, file))
        text = saved.decode(data, file)
        if re.match(r"\s*(\{|\[\s*[\[{\]])", text):
            return [Sheet.from_records(file, _json_records(text, options))]
    except (RecursionError, json.JSONDecodeError, sqlite3.Error) as error:
        raise saved.damaged(file, error) from error
    return [_delimited(text, file, options)]


def _delimited(text: str, file: str, options: TrialOptions) -> Sheet:
    if _TRIALDATA_ROW.match(text):
        rows = list(filter(None, saved.split_rows(text, ",")))
        return Sheet.from_rows(file, _TRIALDATA_HEADER, rows, first=1)
    # The most frequent delimiter that gives a header. Spaces come last: a title may pass for one.
    top = text[: MEGABYTE // 8]
    marks = [*sorted(",;\t|", key=top.count, reverse=True), " "]
    fitting = (m for m in marks if _find_header(saved.split_rows(top, m), options)[1])
    delimiter = next(fitting, marks[0])
    lines = max(text.count("\n"), 1)
    saved.check_size(file, lines, text.count(delimiter) // lines)
    rows = list(saved.split_rows(text, delimiter))
    sheet = _below_header(file, options, "", rows)
    if holds_trials(sheet.header, options):
        _check_whole(sheet, rows[len(rows) - len(sheet) :], delimiter, text)
    return sheet


def _check_whole(sheet: Sheet, rows: Sequence[Sequence[str]], delimiter: str, text: str) -> None:
    """Stops at signs that cells have slipped into other columns or swallowed other rows."""
    width = max(index for index, name in enumerate(sheet.header) if name) + 1
    has_quotes = '"' in text
    for position, row in enumerate(rows):
        if len(row) > len(sheet.header) and any(map(clean, row[width:])):
            raise InputError(
                f"{sheet.place(position)} has {len(row)} cells, but the header has {width}. "
                f"Put quotes around cells that hold {delimiter!r}, or name every column."
            )
        if has_quotes and any(_holds_rows(cell, delimiter, width) for cell in row if "\n" in cell):
            raise InputError(f"{sheet.place(position)} opens a quote that is not closed. Close it.")
    shortest = min(width, min(filter(None, map(len, rows[:-1])), default=0))
    if rows and text[-1] != "\n" and 1 < len(rows[-1]) < shortest and rows[-1][0][:1] != "#":
        raise InputError(f"{sheet.place(-1)} is cut off. Copy the file again, or delete that row.")


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    if delimiter == " " or cell.lstrip()[:1] in "<[{":
        return False
    return any(line.count(delimiter) == width - 1 for line in cell.splitlines()[1:])


def _find_header(rows: Iterable[Sequence[str]], options: TrialOptions) -> tuple[int, bool]:
    """The first row that names an image and an outcome, and True; else the likeliest row."""
    fits = []
    for position, row in enumerate(islice(rows, _HEADER_WITHIN)):
        names = [clean(cell[:200]) for cell in row[: saved.MAX_COLUMNS]]
        if holds_trials(names, options):
            return position, True
        # Width counts only up to three, or a long row of values would beat its header.
        fits.append((len(roles_in(names, options)), min(sum(map(bool, names)), 3)))
    return fits.index(max(fits)) if fits else 0, False


def _below_header(file: str, options: TrialOptions, title: str, rows: list[list[str]]) -> Sheet:
    top = _find_header(rows, options)[0]
    return Sheet.from_rows(file, rows[top] if rows else [], rows[top + 1 :], top + 2, title)


def _database(path: Path, file: str) -> Iterator[Sheet]:
    with closing(sqlite3.connect(sqlite_uri(path.resolve(), "ro"), uri=True)) as database:
        if database.execute("PRAGMA application_id").fetchone()[0] == STUDY_APPLICATION_ID:
            raise InputError(f"{file!r} is a study. Get its trials by `howdeep experiment export`.")
        # Stored tables only: views and virtual tables would run the file's own SQL.
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        stored = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden = 0"
        for (title,) in database.execute(tables).fetchall():
            header = [name for (name,) in database.execute(stored, [title])]
            query = f"SELECT {', '.join(map(_quoted, header))} FROM {_quoted(title)} LIMIT ?"
            rows = (map(saved.as_text, r) for r in database.execute(query, [saved.MAX_ROWS + 1]))
            yield Sheet.from_rows(file, header, [*map(list, rows)], 1, title)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _json_records(text: str, options: TrialOptions) -> Iterator[Record]:
    """From one JSON value or many, as in JSON Lines and in JATOS results."""
    decoder = json.JSONDecoder(parse_int=str, strict=False)
    values, end = [], 0
    while start := _NEXT_VALUE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    for number, value in enumerate(values, 1):
        records = list(_records(value, {}, options))
        line = {JSON_LINE: number} if len(values) > 1 and len(records) > 1 else {}
        yield from ({**line, **record} for record in records)


def _records(value: Any, outer: Record, options: TrialOptions) -> Iterator[Record]:
    """Each object with the plain fields of those around it, and its list's name as `section`."""
    if isinstance(value, list):
        for item in value:
            yield from _records(item, outer, options)
    elif isinstance(value, dict):
        inner = {name: item for name, item in value.items() if _holds_objects(item)}
        fields = {**outer, **{name: item for name, item in value.items() if name not in inner}}
        if not inner or "image" in roles_in(list(value), options):
            yield fields
        else:
            for name, item in inner.items():
                yield from _records(item, {**fields, "section": name}, options)


def _holds_objects(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict)


def unpack_psiturk(sheet: Sheet, options: TrialOptions, audit: TrialAudit) -> Sheet:
    """A row per trial, if the sheet is psiTurk's and has JSON for each session or entry."""
    packed = next((name for name in ("datastring", "trialdata") if name in sheet.header), None)
    if packed is None:
        return sheet
    records, empty, unfinished = list[Record](), 0, 0
    for position, cells in enumerate(sheet.cells):
        session = dict(zip(sheet.header, cells, strict=True))
        if not is_filled(session[packed]):
            empty += 1
            continue
        uniqueid = session.get("uniqueid", "")
        fields = {"uniqueid": uniqueid, "workerid": uniqueid.partition(":")[0]}
        fields |= {name: session[name] for name in _SESSION_FIELDS if name in session}
        try:
            entries = json.loads(session[packed])
            if packed == "datastring":
                entries = [entry["trialdata"] for entry in entries["data"]]
            trials = list(_records(entries, fields, options))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            advice = f"the {packed} is cut off or not psiTurk's. Delete that row from a copy"
            raise InputError(f"{sheet.place(position)}: {advice}.") from error
        debug = session.get("mode") in ("debug", "sandbox") or uniqueid.startswith("debug")
        if options.unfinished == "drop" and (debug or session.get("status", "3") not in _FINISHED):
            unfinished += len(trials)
        else:
            records += trials
    audit.rows_read += unfinished
    reason = "debug or unfinished psiTurk sessions (to count them, use --unfinished keep)"
    audit.drop(reason, unfinished, "unfinished")
    audit.assume(f"{empty:,} psiTurk sessions in {sheet.file!r} hold no data.", empty)
    audit.assume(f"{sheet.file!r} does not say who finished.", "status" not in sheet.header)
    return Sheet.from_records(sheet.file, records, sheet.title)
