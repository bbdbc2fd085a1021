"""Which column plays which role."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from howdeep_analysis.trials.cells import is_missing, truth
from howdeep_analysis.trials.sheet import Sheet, each
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.options.trials import TrialOptions

# Role -> tiers of names, in lower case and without punctuation. The first tier that a file has
# is used; two columns of one tier that differ are ambiguous.
_TIERS = {
    "participant": [
        "participant",
        "participantid participantnr participantnumber participantcode subject subjectid "
        "subjectnr subjectnumber subj subjid sub subid observer pid ppt sid prolificpid "
        "prolificid workerid",
        "runid userid",
    ],
    "image": [
        "image",
        "img imagename imagefile imagefilename imagepath imageurl imageid imgname imgfile "
        "imgpath picture pic photo stimfile stimulusfile stimulusname stimname",
        "stimulus stim stimuli stimulusid stimid",
        "filename file item",
    ],
    "correct": ["correct", "iscorrect corr acc accuracy correctness responsecorrect"],
    "response": ["response", "resp keypress key keys choice buttonpressed"],
    "answer": ["correctresponse correctanswer correctkey correctans corrans correctresp keyanswer"],
    "rt": [
        "rtms",
        "rt rts rtsec rtseconds rtmsec reactiontime reactiontimems reactiontimes responsetime "
        "responsetimems responsetimes latency latencyms",
    ],
    "timeout": ["timeout timedout"],
    "label": ["label", "class category truelabel trueclass groundtruth"],
    "condition": ["condition", "deadline deadlinems", "cond"],
    "score": ["score humanscore"],
    "group": [],
}
_USUAL = {
    name: (role, tier)
    for role, tiers in _TIERS.items()
    for tier, names in enumerate(tiers, start=1)
    for name in names.split()
}
# PsychoPy and E-Prime write `component.corr`. That outranks a column of the conditions file.
_COMPONENT_FIELDS = {
    "corr": "correct",
    "acc": "correct",
    "keys": "response",
    "resp": "response",
    "rt": "rt",
}
ROLES = tuple(_TIERS)
OUTCOMES = frozenset({"correct", "response", "rt", "score"})


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Subject ID`, `subject_id` and `subjectId` are one name."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def named_columns(options: TrialOptions) -> dict[str, str]:
    return {role: name for role in ROLES if (name := getattr(options, f"{role}_column"))}


def roles_in(header: Iterable[str], options: TrialOptions) -> dict[str, list[int]]:
    """Role -> the columns that may play it, judged by their names alone."""
    flags = named_columns(options)
    # A column that groups the images may hold their class or condition as well.
    named = {plain(name) for role, name in flags.items() if name != "none" and role != "group"}
    ranked: dict[str, dict[int, list[int]]] = {}
    for index, name in enumerate(header):
        tier = 0 if name in flags.values() else 1  # The exact spelling comes first.
        places = [
            (role, tier) for role, flag in flags.items() if plain(flag) == plain(name) != "none"
        ]
        if plain(name) not in named:
            places += [place for place in _usual_places(name) if place[0] not in flags]
        for role, tier in places:
            ranked.setdefault(role, {}).setdefault(tier, []).append(index)
    return {role: tiers[min(tiers)] for role, tiers in ranked.items()}


def holds_trials(header: Iterable[str], options: TrialOptions) -> bool:
    roles = roles_in(header, options)
    return "image" in roles and not OUTCOMES.isdisjoint(roles)


def find_column(sheet: Sheet, name: str, flag: str) -> int:
    if name in sheet.header:
        return sheet.header.index(name)
    for index, known in enumerate(sheet.header):
        if plain(known) == plain(name):
            return index
    raise InputError(
        f"{flag}: {sheet.file!r} has no column {name!r}.{suggestion(name, sheet.header)} "
        f"It has {listing(filter(None, sheet.header), 30)}."
    )


def check_named_columns(sheet: Sheet, options: TrialOptions) -> None:
    for role, name in named_columns(options).items():
        if name != "none":
            find_column(sheet, name, f"--{role}-column")


def choose_column(
    sheet: Sheet, role: str, candidates: Sequence[int], component: str = ""
) -> int | None:
    """The candidate that holds everything the others hold. `component` breaks a tie."""
    columns = {index: sheet.column(index) for index in candidates}
    if role == "timeout":
        # It may as well hold the deadline.
        columns = {i: cells for i, cells in columns.items() if None not in map(truth, cells)}
    if len(columns) < 2:
        return next(iter(columns), None)
    filled = {index: ~each(is_missing, cells, bool) for index, cells in columns.items()}
    fullest = max(columns, key=lambda index: filled[index].sum())
    rivals = [i for i in columns if (columns[i] != columns[fullest])[filled[i]].any()]
    if not rivals:
        return fullest
    for index in columns:
        if component and sheet.header[index].rpartition(".")[0] == component:
            return index
    raise InputError(
        f"In {sheet.file!r}, each of {listing(sheet.header[i] for i in [fullest, *rivals])} "
        f"could be the {role} column, and they differ. Name one with --{role}-column."
    )


def _usual_places(name: str) -> list[tuple[str, int]]:
    if plain(name) in _USUAL:
        return [_USUAL[plain(name)]]
    component, _, field = name.casefold().rpartition(".")
    return [(_COMPONENT_FIELDS[field], 0)] if component and field in _COMPONENT_FIELDS else []
