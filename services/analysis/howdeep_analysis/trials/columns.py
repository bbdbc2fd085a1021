"""Which column plays which role."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from howdeep_analysis.trials.cells import is_filled, truth
from howdeep_analysis.trials.dialects import dialect_of, name_pattern
from howdeep_analysis.trials.images import is_file_name, names_an_image
from howdeep_analysis.trials.sheet import Mask, Sheet, each
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.options.trials import TrialOptions

# Role -> tiers of usual names, in lower case and without punctuation. The first tier that holds
# data is used; two columns of one tier that differ are ambiguous.
_TIERS = {
    "participant": "participant | participantid participantnr participantnumber participantcode "
    "subject subjectid subjectnr subjectnumber subj subjid sub subid observer pid ppt sid "
    "prolificpid prolificid workerid | runid userid",
    "image": "image | img imagename imagefile imagefilename imagepath imageurl imageid imgname "
    "imgfile imgpath picture pic photo stimfile stimulusfile stimulusname stimname | "
    "stimulus stim stimuli stimulusid stimid | filename file item",
    "correct": "correct | iscorrect corr acc accuracy correctness responsecorrect",
    "rt": "rtms | rt rts rtsec rtseconds rtmsec reactiontime reactiontimems reactiontimes "
    "responsetime responsetimems responsetimes latency latencyms",
    "response": "response | resp keypress key keys choice buttonpressed objectresponse",
    "answer": "correctresponse correctanswer correctkey correctans corrans correctresp keyanswer",
    "timeout": "timeout timedout",
    "label": "label | class category truelabel trueclass groundtruth",
    "condition": "condition | deadline deadlinems | cond",
    "score": "score humanscore",
    "group": "",
    "measure": "",
}
_USUAL = {
    name: (role, tier)
    for role, tiers in _TIERS.items()
    for tier, names in enumerate(tiers.split("|"), start=1)
    for name in names.split()
}
ROLES = tuple(_TIERS)
OF_THE_IMAGE = ("image", "label", "score", "group")
_OF_ONE_COMPONENT = ("correct", "rt", "response", "answer")


class Candidate(NamedTuple):
    column: int
    tier: int
    component: str  # What took the response, where each has its columns: `key` in `key.rt`.


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Subject ID`, `subject_id` and `subjectId` are one name."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def named_columns(options: TrialOptions) -> dict[str, str]:
    return {role: name for role in ROLES if (name := getattr(options, f"{role}_column"))}


def roles_in(header: Sequence[str], options: TrialOptions) -> dict[str, list[Candidate]]:
    """Role -> the columns that may play it, judged by their names alone."""
    flags, dialect = named_columns(options), dialect_of(tuple(header))
    found: dict[str, list[Candidate]] = defaultdict(list)
    for column, name in enumerate(header):
        bare, component = dialect.bare(name), ""
        role, tier = _USUAL.get(plain(bare), ("", 0))
        for its_role, names in dialect.columns.items():
            match = name_pattern(names).fullmatch(bare)
            # `correct_response` is a usual name, not the `correct` of a component.
            if match and not (role and match.lastindex):
                role, tier = its_role, int(name != bare and not match.lastindex)
                component = match[match.lastindex] if match.lastindex else ""
        named = [r for r, flag in flags.items() if flag != "none" and plain(flag) == plain(name)]
        for its_role in named:
            found[its_role].append(Candidate(column, name != flags[its_role], component))
        # A column that groups the images may hold their class or condition as well.
        # One that holds RTs stays the RT, so that `--measure` of it can be refused.
        is_free = named in ([], ["group"]) or (named, role) == (["measure"], "rt")
        if role and role not in flags and is_free:
            found[role].append(Candidate(column, tier, component))
    return dict(found)


def holds_trials(header: Sequence[str], options: TrialOptions) -> bool:
    roles = roles_in(header, options)
    outcomes = {"correct", "response", "rt", "score", "measure"}
    return "image" in roles and bool(roles.keys() & outcomes)


def find_column(sheet: Sheet, name: str, flag: str) -> int:
    same = [index for index, known in enumerate(sheet.header) if plain(known) == plain(name)]
    if not same:
        raise InputError(
            f"{flag}: {sheet.file!r} has no column {name!r}.{suggestion(name, sheet.header)} "
            f"It has {listing(filter(None, sheet.header), 30)}."
        )
    return min(same, key=lambda index: sheet.header[index] != name)


def check_named_columns(sheet: Sheet, options: TrialOptions) -> None:
    for role, name in named_columns(options).items():
        if name != "none":
            find_column(sheet, name, "--measure" if role == "measure" else f"--{role}-column")


def choose_columns(
    sheet: Sheet, rows: Mask, options: TrialOptions, only: str = ""
) -> dict[str, Candidate]:
    """A column for each role, or for `only` one, by what they hold in these rows."""
    found, flags = roles_in(sheet.header, options), named_columns(options)
    is_scores = "score" in found and (
        "score" in flags or not {"correct", "response", "measure"} & {*found}
    )
    roles = OF_THE_IMAGE if is_scores else tuple(role for role in ROLES if role != "score")
    if options.participant_from not in (None, "column"):
        found.pop("participant", None)
    roles_of = Counter(c.component for role in _OF_ONE_COMPONENT for c in found.get(role, []))
    chosen, component = dict[str, Candidate](), ""

    def times(component: str) -> int:
        """Instructions and masks have components too, whose time is the same in every trial."""
        own = (c for c in found.get("rt", []) if component and c.component == component)
        return sum(len(set(sheet.column(c.column)[rows])) for c in own)

    def holds_data(role: str, candidate: Candidate) -> bool:
        test = {"image": names_an_image, "correct": lambda c: truth(c) == 1}.get(role, is_filled)
        cells = set(sheet.column(candidate.column)[rows])
        return any(map(test, cells)) and times(candidate.component) != 1

    # The image says which rows count, and a named column which component.
    for role in sorted(roles, key=lambda role: (role != "image", role not in flags)):
        pool = found.get(role, []) if only in ("", role) else []
        if role == "timeout":  # It may as well hold the deadline.
            pool = [c for c in pool if None not in map(truth, set(sheet.column(c.column)))]
        if role in _OF_ONE_COMPONENT and role not in flags:
            unattached = [c for c in pool if not c.component]
            if component:
                foreign = [c for c in pool if role != "answer" and holds_data(role, c)]
                pool = [c for c in pool if c.component == component] or unattached
                if foreign and not pool:
                    raise InputError(
                        f"In {sheet.file!r} the outcome is from {component!r}, but "
                        f"{sheet.header[foreign[0].column]!r} is from another component. Confirm "
                        f"it with --{role}-column, or use --{role}-column none."
                    )
            elif unattached:  # `response_hand` alone is no component's response.
                pool = [c for c in pool if not c.component or roles_of[c.component] > 1]
        if live := [c for c in pool if holds_data(role, c)]:
            best = min((c.tier for c in live if not c.component or role in flags), default=0)
            chosen[role] = _fullest(sheet, role, [c for c in live if c.tier <= best], rows)
        elif pool:
            chosen[role] = max(pool, key=lambda c: (times(c.component), -c.tier))
        if role == "image" and live and not only:
            rows = rows & each(names_an_image, sheet.column(chosen[role].column), bool)
        if role in _OF_ONE_COMPONENT and pool:
            component = component or chosen[role].component
    return chosen


def _fullest(sheet: Sheet, role: str, candidates: list[Candidate], rows: Mask) -> Candidate:
    """The candidate that holds everything the others hold."""
    cells = {c: sheet.column(c.column)[rows] for c in candidates}
    if role == "image":  # The others hold a prompt, or the one fixation cross.
        files = {c: v for c, v in cells.items() if sum(map(is_file_name, set(v))) > 1}
        cells = files or cells
    filled = {c: each(is_filled, values, bool) for c, values in cells.items()}
    fullest = max(cells, key=lambda c: (filled[c].sum(), bool(c.component)))
    if rivals := [c for c in cells if (cells[c] != cells[fullest])[filled[c]].any()]:
        names = listing(sheet.header[c.column] for c in [fullest, *rivals])
        raise InputError(f"In {sheet.file!r}, {names} differ. Name one with --{role}-column.")
    return fullest
