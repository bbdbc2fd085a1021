"""Whether each trial was answered, and whether rightly."""

import numpy as np
import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import Numbers, is_missing
from howdeep_analysis.trials.sheet import Mask, each
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.task import DISTRACTOR, TARGET, Task

# Each stands for no response, unless the row has an RT: then it is a key or a class.
_MAYBE_RESPONSES = frozenset({"-1", ".", "-", "none"})
_NO_GO = frozenset({"nogo", "no-go", "no_go"})
_UNKNOWN = -1
# Short of 1, as real files lose the odd RT.
_GO_NO_GO_FIT = 0.98
_SUSPICIOUS_SHARE, _SUSPICIOUS_COUNT = 0.4, 10


def read_outcomes(
    rows: pd.DataFrame, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> tuple[Numbers, Mask]:
    """`correct` (1 or 0; undefined for a timeout) and `timeout`."""
    marked = rows["correct"].to_numpy()
    late = rows["timeout"].to_numpy() == 1
    silent = _silent(rows, options)
    no_go = silent | late | (rows["has_rt"] & rows["rt"].isna()).to_numpy()
    if _is_go_no_go(rows, silent & ~late, no_go, task is not None, options):
        audit.assume("The task is go/no-go: no response is an answer, not a timeout.")
        if not (marked[no_go] == 1).any() or np.isnan(marked).any() or options.responses:
            marked = _judge_go_no_go(rows, no_go, task, options, audit)
        return marked, np.zeros(len(rows), bool)

    # Nobody is right without answering, so there the response merely went unrecorded.
    timeout = late | (silent & (marked != 1))
    if unrecorded := int((silent & ~timeout).sum()):
        audit.assume(f"{unrecorded:,} trials marked correct lack a response or RT; they count.")
    correct = _judge_responses(rows, ~timeout, task, options, audit)
    if (unknown := np.isnan(correct) & ~timeout).any():
        words = listing(word[:40] for word in sorted(set(rows["response"][unknown]) - {""}))
        raise InputError(
            f"Can't tell whether {unknown.sum():,} responses were right, the first in "
            f"{_place(rows, unknown)} (responses {words or 'none'}). Use --correct-column, "
            "--answer-column, --responses KEY=CLASS,... with known classes, --task go-no-go, "
            "or leave the rows out with --drop."
        )
    return correct, timeout


def _response_classes(options: TrialOptions) -> dict[str, str]:
    pairs = (pair.casefold().rpartition("=") for pair in options.responses)
    return {response.strip(): name.strip() for response, _, name in pairs}


def _silent(rows: pd.DataFrame, options: TrialOptions) -> Mask:
    """Trials without a response, by the best evidence that their file has."""
    timed = rows["rt"].notna()
    meant = _response_classes(options).keys() | {label.casefold() for label in set(rows["label"])}
    responses = rows["response"]
    distinct = set(responses.unique())
    real = set(responses[timed].unique()) | meant
    no_response = {word for word in distinct if is_missing(word)} - _MAYBE_RESPONSES
    no_response |= (_MAYBE_RESPONSES | _NO_GO) - real
    if timed.any():
        # A lab's own word for it, such as "slow": never timed and never right.
        no_response |= distinct - real - set(responses[rows["correct"] == 1].unique())
    return np.select(
        [rows["has_response"], rows["has_rt"]],
        [responses.isin(no_response), ~timed],
        rows["correct"].isna(),
    )


def _is_go_no_go(
    rows: pd.DataFrame, silent: Mask, no_go: Mask, has_classes: bool, options: TrialOptions
) -> bool:
    if options.task != "auto":
        return options.task == "go-no-go"
    marked = rows["correct"].to_numpy()
    correct_rejections = no_go & (marked == 1)
    if correct_rejections.mean() > 1 - _GO_NO_GO_FIT and not no_go.all():
        # Then going is right for the same images throughout, or for one class per participant.
        judged = rows.assign(go_is_right=(marked == 1) != no_go)[~np.isnan(marked)]
        rule, within = judged["go_is_right"], [judged["image"]]
        if has_classes:
            rule, within = rule == judged["target"], [judged["participant"], judged["condition"]]
        usual_rule = rule.groupby(within).transform("mean") >= 0.5
        if (rule == usual_rule).mean() >= _GO_NO_GO_FIT:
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
    rows: pd.DataFrame, no_go: Mask, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> Numbers:
    if task is None:
        raise InputError(
            "Judging go/no-go trials takes the images' classes. "
            "Give the image folder or --label-column, and --target."
        )
    stay, go = DISTRACTOR, TARGET
    if DISTRACTOR in _answers(rows[~no_go], task, options):
        stay, go = go, stay
    audit.assume(f"Going is right for {task.answers[go]}s.")
    correct = task.judge(np.where(no_go, stay, go), rows["label"]).astype(float)
    if (differ := ~no_go & (rows["correct"].to_numpy() == 1 - correct)).any():
        raise InputError(
            f"The correct column does not fit a go/no-go task in {differ.sum():,} trials, the "
            f"first in {_place(rows, differ)}. Check --target, or use --correct-column none."
        )
    return correct


def _judge_responses(
    rows: pd.DataFrame, answered: Mask, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> Numbers:
    """The correct column; where it is empty, what the response and the class or answer imply."""
    marked: Numbers = rows["correct"].to_numpy()
    answers = _answers(rows, task, options)
    by_class = np.full(len(rows), np.nan)
    if task:
        by_class = np.where(answers == _UNKNOWN, np.nan, task.judge(answers, rows["label"]))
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


def _answers(rows: pd.DataFrame, task: Task | None, options: TrialOptions) -> Indices:
    """The task's answer that each response stands for, or `_UNKNOWN`."""
    if task is None:
        if options.responses:
            raise InputError(
                "--responses needs the images' classes (--images or a label column) and --target."
            )
        return np.full(len(rows), _UNKNOWN)
    named, mapped = task.answers_by_name(), _response_classes(options)
    if unknown := set(mapped.values()) - named.keys():
        raise InputError(
            f"--responses: there is no class {listing(sorted(unknown))}. "
            f"Choose from {listing(named, 20)}."
        )
    # A digit may be a class's code or just a button, so only --responses can tie the two.
    meaning = {name: answer for name, answer in named.items() if not name.lstrip("-").isdigit()}
    meaning |= {response: named[name] for response, name in mapped.items()}
    answers: Indices = each(lambda word: meaning.get(word, _UNKNOWN), rows["response"], np.intp)
    return answers


def _place(rows: pd.DataFrame, chosen: Mask) -> str:
    first = rows[chosen].iloc[0]
    return f"{first['file']!r}, row {first['row']}"
