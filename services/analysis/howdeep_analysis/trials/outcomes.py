"""Whether each trial was answered, and whether rightly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import Numbers, is_missing
from howdeep_analysis.trials.sheet import Mask, each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions

# Each stands for no response, unless the row has an RT: then it is a key or a class.
_MAYBE_RESPONSES = frozenset({"-1", ".", "-", "none"})
_NO_GO = frozenset({"nogo", "no-go", "no_go"})
# Short of 1, as real files lose the odd RT.
_GO_NO_GO_FIT = 0.98
_SUSPICIOUS_SHARE, _SUSPICIOUS_COUNT = 0.4, 10


def judge(
    rows: pd.DataFrame, targets: Sequence[str], options: TrialOptions, audit: TrialAudit
) -> tuple[Numbers, Mask]:
    """`correct` (1 or 0; undefined for a timeout) and `timeout`."""
    marked = rows["correct"].to_numpy()
    late = rows["timeout"].to_numpy() == 1
    silent = _silent(rows, options)
    no_go = silent | late | _lacks_rt(rows)
    if _is_go_no_go(rows, silent & ~late, no_go, bool(targets), options):
        audit.assume("The task is go/no-go: no response is an answer, not a timeout.")
        if not (marked[no_go] == 1).any() or np.isnan(marked).any() or options.responses:
            marked = _judge_go_no_go(rows, no_go, targets, options, audit)
        return marked, np.zeros(len(rows), bool)

    # Nobody is right without answering, so there the response merely went unrecorded.
    timeout = late | (silent & (marked != 1))
    if unrecorded := int((silent & ~timeout).sum()):
        audit.assume(f"{unrecorded:,} trials marked correct lack a response or RT; they count.")
    correct = _judge_responses(rows, ~timeout, targets, options, audit)
    if (unknown := np.isnan(correct) & ~timeout).any():
        raise InputError(
            f"Can't tell whether {unknown.sum():,} responses were right, the first in "
            f"{_place(rows, unknown)}{_some_responses(rows, unknown)}. Use --correct-column, "
            "--answer-column, --responses KEY=CLASS,... with known classes, --task go-no-go, "
            "or leave the rows out with --drop."
        )
    return correct, timeout


def _response_classes(options: TrialOptions) -> dict[str, str]:
    pairs = (pair.casefold().rpartition("=") for pair in options.responses)
    return {response.strip(): name.strip() for response, _, name in pairs}


def _lacks_rt(rows: pd.DataFrame) -> Mask:
    return np.asarray(rows["has_rt"] & rows["rt"].isna())


def _silent(rows: pd.DataFrame, options: TrialOptions) -> Mask:
    """Trials without a response, by the best evidence that their file has."""
    timed = rows["rt"].notna()
    meant = _response_classes(options).keys() | {label.casefold() for label in set(rows["label"])}
    responses = rows["response"]
    distinct = set(responses.unique())
    real = set(responses[timed].unique()) | meant
    nothing = {word for word in distinct if is_missing(word)} - _MAYBE_RESPONSES
    nothing |= (_MAYBE_RESPONSES | _NO_GO) - real
    if timed.any():
        # A lab's own word for it, such as "slow": never timed and never right.
        nothing |= distinct - real - set(responses[rows["correct"] == 1].unique())
    return np.select(
        [rows["has_response"], rows["has_rt"]],
        [responses.isin(nothing), ~timed],
        rows["correct"].isna(),
    )


def _is_go_no_go(
    rows: pd.DataFrame, silent: Mask, no_go: Mask, has_classes: bool, options: TrialOptions
) -> bool:
    if options.task != "auto":
        return options.task == "go-no-go"
    marked = rows["correct"].to_numpy()
    if (marked[no_go] == 1).sum() > (1 - _GO_NO_GO_FIT) * len(rows) and not no_go.all():
        # Then going is right for the same images throughout, or for one class per participant.
        known = rows.assign(go=(marked == 1) != no_go)[~np.isnan(marked)]
        known["side"] = known["go"] == known["target"]
        by, what = (["participant", "condition"], "side") if has_classes else (["image"], "go")
        usual = known.groupby(by)[what].transform("mean") >= 0.5
        if (known[what] == usual).mean() >= _GO_NO_GO_FIT:
            return True
    if (odd := silent & (marked == 1)).any():
        doubt = f"{odd.sum():,} trials with no response or RT are marked correct"
    elif silent.sum() >= _SUSPICIOUS_COUNT and (
        silent.mean() >= _SUSPICIOUS_SHARE or _one_answer_only(rows[~silent], has_classes)
    ):
        odd, doubt = silent, f"{silent.sum():,} of {len(rows):,} trials have no response"
    else:
        return False
    raise InputError(
        f"{doubt}, the first in {_place(rows, odd)}. Use --task go-no-go if no response is an "
        "answer, --task choice if it is a timeout (unless marked correct), or --drop for rows "
        "that are no trials."
    )


def _one_answer_only(answered: pd.DataFrame, has_classes: bool) -> bool:
    if answered["has_response"].all():
        return answered["response"].nunique() == 1
    return has_classes and ((answered["correct"] == 1) == answered["target"]).nunique() == 1


def _judge_go_no_go(
    rows: pd.DataFrame,
    no_go: Mask,
    targets: Sequence[str],
    options: TrialOptions,
    audit: TrialAudit,
) -> Numbers:
    if not targets:
        raise InputError(
            "Judging go/no-go trials takes the images' classes. "
            "Give the image folder or --label-column, and --target."
        )
    said_target = _said_target(rows, targets, options)
    go_means_target = not (said_target[~no_go] == 0).any()
    audit.assume(f"Going is right for {'targets' if go_means_target else 'distractors'}.")
    correct: Numbers = (rows["target"].to_numpy() == (no_go != go_means_target)).astype(float)
    if (differ := ~no_go & (rows["correct"].to_numpy() == 1 - correct)).any():
        raise InputError(
            f"The correct column does not fit a go/no-go task in {differ.sum():,} trials, the "
            f"first in {_place(rows, differ)}. Check --target, or use --correct-column none."
        )
    return correct


def _judge_responses(
    rows: pd.DataFrame,
    answered: Mask,
    targets: Sequence[str],
    options: TrialOptions,
    audit: TrialAudit,
) -> Numbers:
    """The correct column; where it is empty, what the response and the class or answer imply."""
    marked: Numbers = rows["correct"].to_numpy()
    said_target = _said_target(rows, targets, options)
    by_class = np.where(np.isnan(said_target), np.nan, said_target == rows["target"])
    differ = answered & (marked == 1 - by_class)
    if not options.responses and rows["label"].nunique() > 2:
        # Calling a dog a cat may be marked wrong though both are targets.
        differ &= marked == 1
    if differ.any():
        raise InputError(
            f"In {differ.sum():,} trials the correct column contradicts the response and the "
            f"class, the first in {_place(rows, differ)}. Check --responses and --target, or "
            "ignore one with --correct-column none or --response-column none."
        )
    keyed = (rows["answer"] != "") & (rows["response"] != "")
    by_answer = np.where(keyed, rows["response"] == rows["answer"], np.nan)
    if keyed.any() and not (by_answer == 1).any():
        by_answer[:] = np.nan  # Two codes, such as key numbers and letters.
    correct = marked.copy()
    for source, implied in (("the image's class", by_class), ("the answer column", by_answer)):
        if (gaps := answered & np.isnan(correct) & ~np.isnan(implied)).any():
            correct[gaps] = implied[gaps]
            audit.assume(f"{gaps.sum():,} responses were judged against {source}.")
    return correct


def _said_target(rows: pd.DataFrame, targets: Sequence[str], options: TrialOptions) -> Numbers:
    """1 or 0 for a response that stands for a class; else NaN."""
    if not targets:
        if options.responses:
            raise InputError(
                "--responses needs the images' classes (--images or a label column) and --target."
            )
        return np.full(len(rows), np.nan)
    classes = {label.casefold(): float(label in targets) for label in set(rows["label"])}
    sides = {"target": 1.0, "distractor": 0.0} | classes
    mapped = _response_classes(options)
    if unknown := set(mapped.values()) - sides.keys():
        raise InputError(
            f"--responses: there is no class {listing(sorted(unknown))}. "
            f"Choose from {listing(sides, 20)}."
        )
    # A digit may be a class's code or just a button, so only --responses can tie the two.
    meaning = {name: side for name, side in sides.items() if not name.lstrip("-").isdigit()}
    meaning |= {response: sides[name] for response, name in mapped.items()}
    said: Numbers = each(lambda word: meaning.get(word, np.nan), rows["response"], float)
    return said


def _place(rows: pd.DataFrame, chosen: Mask) -> str:
    first = rows[chosen].iloc[0]
    return f"{first['file']!r}, row {first['row']}"


def _some_responses(rows: pd.DataFrame, chosen: Mask) -> str:
    words = sorted(set(rows["response"][chosen]) - {""})
    return f" (responses {listing(word[:40] for word in words)})" if words else ""
