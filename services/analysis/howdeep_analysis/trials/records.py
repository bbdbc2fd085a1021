"""Trials inside JSON: lists of objects at any depth, and psiTurk's `datastring`."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_missing
from howdeep_analysis.trials.columns import roles_in
from howdeep_analysis.trials.sheet import Sheet
from howdeep_proto.errors import InputError
from howdeep_proto.options.trials import TrialOptions

Record = Mapping[str, Any]

_NEXT_VALUE = re.compile(r"[^\s,]")
# psiTurk's codes for completed, submitted, credited and paid a bonus.
_FINISHED = frozenset({"3", "4", "5", "7"})
_SESSION_FIELDS = ("workerid", "uniqueid", "cond", "counterbalance", "codeversion")


def json_records(text: str, options: TrialOptions) -> Iterator[Record]:
    """From one JSON value or many, as in JSON Lines and in JATOS results."""
    decoder = json.JSONDecoder(parse_int=str, strict=False)
    values, end = [], 0
    while start := _NEXT_VALUE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    return _records(values, {}, options)


def _records(value: Any, outer: Record, options: TrialOptions) -> Iterator[Record]:
    """Each object with the plain fields of those around it, and its list's name as `section`."""
    if isinstance(value, list):
        for item in value:
            yield from _records(item, outer, options)
    elif isinstance(value, dict):
        inner = {name: item for name, item in value.items() if _holds_objects(item)}
        fields = {**outer, **{name: item for name, item in value.items() if name not in inner}}
        if not inner or "image" in roles_in(value, options):
            yield fields
        else:
            for name, item in inner.items():
                yield from _records(item, {**fields, "section": name}, options)


def _holds_objects(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict)


def psiturk_trials(sessions: Sheet, options: TrialOptions, audit: TrialAudit) -> Sheet:
    """psiTurk's table has a row per session; this has a row per entry of its `datastring`."""
    records: list[Record] = []
    empty = unfinished = 0
    for position, cells in enumerate(sessions.cells):
        session = dict(zip(sessions.header, cells, strict=True))
        if is_missing(session["datastring"]):
            empty += 1
            continue
        fields = {name: session[name] for name in _SESSION_FIELDS if name in session}
        try:
            entries = json.loads(session["datastring"])["data"]
            trials = list(_records([entry["trialdata"] for entry in entries], fields, options))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{sessions.place(position)}: the datastring is cut off or is not psiTurk's. "
                "Delete that session from a copy of the file."
            ) from error
        debug = session.get("mode") in ("debug", "sandbox")
        debug |= session.get("uniqueid", "").startswith("debug")
        if options.unfinished == "drop" and (debug or session.get("status", "3") not in _FINISHED):
            unfinished += len(trials)
        else:
            records += trials
    audit.rows_read += unfinished
    audit.drop("from debug or unfinished psiTurk sessions (--unfinished keep)", unfinished)
    if empty:
        audit.assume(f"{empty:,} psiTurk sessions in {sessions.file!r} hold no data.")
    return replace(Sheet.from_records(sessions.file, records), title=sessions.title)
