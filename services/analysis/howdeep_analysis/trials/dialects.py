"""How each experiment program lays out its trials. To add one, declare it and write a sample.

Column names may be in any letter case. In them, `*` stands for any text, a space for any
separator, and commas separate names.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from howdeep_analysis.trials.cells import is_filled, one_of, truth
from howdeep_analysis.trials.sheet import Mask, Sheet, Texts, each

Rows = Mapping[str, Callable[[str], object]]
"""The rows in which a cell of one of these columns passes its test."""

_says_practice = re.compile(r"prac(ti[cs]e(?!d)|(?!ti))", re.IGNORECASE).match

_PRACTICE_IN_ANY_DIALECT: Rows = {
    "practice,is practice,practice trial,is practice trial": lambda cell: truth(cell) == 1,
    "phase,block,block type,task,trial type,test part,section,condition": _says_practice,
}


@dataclass(frozen=True)
class Dialect:
    name: str
    signature: Sequence[str] = ()  # A file is of this dialect if it has all of any one entry.
    # Role -> its columns, beside the usual names. `*` is a component; the first fit counts.
    columns: Mapping[str, str] = field(default_factory=dict)
    affix: str = ""  # A pattern for what the program adds to the experimenter's column names.
    rt_unit: str | None = None
    no_response: Sequence[str] = ()  # In the response column, in lower case.
    responses: Rows = field(default_factory=dict)  # If declared, all other rows are mere events.
    untimed: Rows = field(default_factory=dict)  # Their time is no reaction time.
    skipped: Rows = field(default_factory=dict)
    practice: Rows = field(default_factory=dict)
    screen: str = ""  # Tells kinds of screen apart, where a trial has a row for each.
    trial: str = ""  # Numbers the trials, where one screen may have several rows.
    counter: str = ""  # Counts the screens, and starts again with each participant.
    outline: str = ""  # Places a row in its loops, as in `2_0_1`.
    marks_every_trial: bool = False  # A component that ran has `correct`, even with no response.
    marks_unscored_wrong: bool = False  # Screens that have no right answer are marked wrong.

    def bare(self, name: str) -> str:
        """A column's name as the experimenter wrote it."""
        return re.sub(self.affix, "", name, flags=re.IGNORECASE) if self.affix else name

    def joined(self, sheet: Sheet, names: str) -> Texts:
        """Each row's cells in these columns, end to end."""
        return np.asarray(sum(self._named(sheet, names), sheet.blank()))

    def rows(self, sheet: Sheet, tests: Rows) -> Mask:
        passed = [each(tests[n], cells, bool) for n in tests for cells in self._named(sheet, n)]
        return np.asarray(np.any([np.zeros(len(sheet), bool), *passed], axis=0))

    def practised(self, sheet: Sheet) -> Mask:
        marked = self.rows(sheet, {**_PRACTICE_IN_ANY_DIALECT, **self.practice})
        places = self.joined(sheet, self.outline)
        loops = tuple(f"{place}_" for place in set(places[marked]) if place)
        return np.asarray(marked | each(lambda place: place.startswith(loops), places, bool))

    def runs(self, sheet: Sheet) -> Texts:
        """Each row's run from "1", or "" unless the counter rises through each from one start."""
        counts = each(lambda n: n if n.isdecimal() else -1, self.joined(sheet, self.counter), float)
        restarts = np.diff(counts, prepend=np.inf) <= 0
        if 2 * restarts.sum() < len(sheet) and (counts[restarts] == counts.min()).all():
            return np.asarray(each(str, np.cumsum(restarts)))
        return sheet.blank()

    def _named(self, sheet: Sheet, names: str) -> list[Texts]:
        fits = map(name_pattern(names).fullmatch, map(self.bare, sheet.header))
        return [sheet.column(index) for index, fit in enumerate(fits) if fit]


_DOTTED = {"correct": "*.corr,*.acc", "response": "*.keys,*.resp,*.clicked_name", "rt": "*.rt"}
PLAIN = Dialect("a plain table", columns=_DOTTED)
DIALECTS = (
    Dialect(
        "jsPsych",
        signature=["trial_type,time_elapsed", "trial_type,trial_index,stimulus"],
        rt_unit="ms",
        no_response=["-1"],
        screen="trial_type",
        counter="trial_index",
    ),
    Dialect(
        "PsychoPy",
        signature=["psychopyVersion", "*.thisN,*.thisRepN"],
        columns=_DOTTED | {"rt": "*.rt,*.time"},
        rt_unit="s",
        no_response=["none"],
        practice={"prac*.thisN,prac*.thisTrialN": is_filled},
        marks_every_trial=True,
    ),
    Dialect("psiTurk", signature=["uniqueid,workerid"], rt_unit="ms"),
    Dialect(
        "OpenSesame",
        signature=["opensesame_version", "subject_nr,avg_rt", "subject_nr,average_response_time"],
        columns={"correct": "correct_*", "rt": "response_time_*", "response": "response_*"},
        rt_unit="ms",
        no_response=["none"],
    ),
    Dialect(
        "Gorilla",
        signature=["Zone Type", "Response Type,Participant Private ID"],
        columns={"participant": "Participant Private ID", "correct": "Correct", "answer": "ANSWER"},
        affix=r"^spreadsheet[:. _]+",
        rt_unit="ms",
        responses={"Zone Type": one_of("response_*"), "Response Type": one_of("response")},
        practice={"display": _says_practice},
        screen="display,Screen Number,Screen Counter,Screen",
        trial="Trial Number",
        marks_unscored_wrong=True,
    ),
    Dialect(
        "Inquisit",
        signature=["blockcode,trialcode"],
        columns={"image": "stimulusitem*"},
        affix=r"^(values|script)\.",
        rt_unit="ms",
        no_response=["0"],
        practice={"blockcode,trialcode": _says_practice},
    ),
    Dialect(
        "E-Prime",
        signature=["ExperimentName,Subject", "*.ACC,*.RESP"],
        columns=_DOTTED | {"answer": "*.cresp"},
        affix=r"\[\w+\]$",
        rt_unit="ms",
        practice={"Procedure,Running": _says_practice},
        marks_every_trial=True,
    ),
    Dialect(
        "lab.js",
        signature=["sender,sender_type", "sender,ended_on"],
        columns={"rt": "duration"},
        rt_unit="ms",
        untimed={"ended_on": one_of("timeout")},
        skipped={"ended_on": one_of("skipped,abort*")},
        practice={"sender": _says_practice},
        screen="sender",
        outline="sender_id",
    ),
    # The standard says seconds, but published sets hold ms too, so the values decide.
    Dialect("BIDS", signature=["onset,duration"], columns={"image": "stim_file"}),
)

BIDS_TABLE = re.compile(r"(^|/)sub-[^/]*_(events|beh)\.tsv$")
"""Beside these, every other file describes the data set."""
SIDE_TABLES = ("participant,exposure_ms,frame_ms,reason", "participant,target_key,consented_at")
"""The columns of what `howdeep experiment export` writes beside the trials."""
UNREADABLE = {
    rb"MATLAB \d.\d MAT": "a MATLAB file. Make a table and use writetable(trials, 'trials.csv')",
    rb"\*+ Header Start": "E-Prime's raw log. Merge the .edat files in E-Merge, export them "
    "from E-DataAid as text for Excel, and name that file",
}
"""A pattern for how a file starts -> what it is, and the way out."""


@lru_cache(maxsize=64)
def dialect_of(header: tuple[str, ...]) -> Dialect:
    fitting = (d for d in DIALECTS if any(has_columns(header, names) for names in d.signature))
    return next(fitting, PLAIN)


def has_columns(header: Sequence[str], names: str) -> bool:
    return all(any(map(name_pattern(name).fullmatch, header)) for name in names.split(","))


@lru_cache(maxsize=256)
def name_pattern(names: str) -> re.Pattern[str]:
    """A match's last group is the text in place of `*`."""
    pattern = re.escape(names).replace(",", "|").replace(r"\*", "(.*)").replace(r"\ ", r"[\W_]*")
    return re.compile(pattern or "(?!)", re.IGNORECASE)
