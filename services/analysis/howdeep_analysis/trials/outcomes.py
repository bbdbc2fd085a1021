"""Whether each trial was answered, and whether rightly."""

import numpy as np
import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_filled
from howdeep_analysis.trials.checks import check_disguised_timeouts, check_outcomes_vary, stop_at
from howdeep_analysis.trials.classes import is_word
from howdeep_analysis.trials.sheet import Mask, Numbers, each
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions
from howdeep_proto.task import DISTRACTOR, NO_ANSWER, TARGET, Task

# Each stands for no response, unless it comes with an RT: then it is a key or a class.
_MAYBE_RESPONSES = frozenset({"-1", ".", "-", "none", "nogo", "no-go", "no_go"})
_GO_NO_GO_FIT = 0.98  # Short of 1, as real files lose the odd RT.
_SUSPICIOUS_SHARE, _SUSPICIOUS_COUNT = 0.4, 10
_TIMEOUT_SCORES = {
    "drop": (np.nan, "are left out of the scores"),
    "wrong": (0.0, "count as wrong"),
    "half": (0.5, "count as half right"),
}
_NO_CLASSES = "takes the images' classes: give --images or --label-column, and --target."


def read_outcomes(
    rows: pd.DataFrame, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> tuple[pd.DataFrame, bool]:
    """The rows with `correct`, `timeout` and `rt_ms` as in `Trials`; and whether it is go/no-go."""
    # Programs write 0 or -1 for no response. Where most write nothing, 0 is an instant response.
    is_instant = (rows["rt"] == 0) & ((rows["rt"] == 0).sum() < rows["rt"].isna().sum())
    rows = rows.assign(rt=rows["rt"].where(rows["rt"] > 0))
    # A column that is empty throughout says nothing about who responded.
    rows["has_response"] &= any(map(is_filled, rows["response"].unique()))
    rows["has_rt"] &= rows["rt"].count() > 0
    untimed = np.asarray(rows["has_rt"] & rows["rt"].isna() & ~is_instant)

    meant = _response_classes(options).keys() | {
        label.casefold() for label in rows["label"].unique()
    }
    real = _MAYBE_RESPONSES & (meant | {*rows["response"][rows["rt"].notna()].unique()})
    given = real | set(filter(is_filled, rows["response"].unique())) - _MAYBE_RESPONSES
    evidence = [~rows["response"].isin(given).to_numpy(), untimed]
    silent = np.select([rows["has_response"], rows["has_rt"]], evidence, rows["correct"].isna())
    late = np.asarray((rows["timeout"] == 1) | (rows["rt"] >= (options.deadline_ms or np.inf)))
    check_disguised_timeouts(rows, silent | late, meant | {*rows["answer"].unique()}, options)

    correct, no_go = rows["correct"].to_numpy(), silent | late | untimed
    if _is_go_no_go(rows, silent & ~late, no_go, bool(task and task.targets), options):
        if task and task.named:
            raise InputError(f"A go/no-go task has targets. {_name_the_target(task)}")
        audit.assume("The task is go/no-go: no response is an answer, not a timeout.")
        if not (correct[no_go] == 1).any() or np.isnan(correct).any() or options.responses:
            correct = _judge_go_no_go(rows, no_go, task, options, audit)
        return rows.assign(correct=correct, timeout=False, rt_ms=rows["rt"].mask(no_go)), True

    # Nobody is right without answering, so there the response merely went unrecorded.
    timeout = late | (silent & (correct != 1))
    if timeout.all():
        raise InputError("No trial has a response. Check --response-column and --rt-column.")
    if unrecorded := (silent & ~timeout).sum():
        audit.assume(f"{unrecorded:,} trials marked correct lack a response or RT; they count.")
    score, wording = _TIMEOUT_SCORES[options.timeouts]
    audit.assume(f"Timeouts {wording}.", timeout.any())
    correct = np.full(len(rows), score)
    correct[~timeout] = _judge_responses(rows[~timeout], task, options, audit)
    return rows.assign(correct=correct, timeout=timeout, rt_ms=rows["rt"].mask(timeout)), False


def named_answers(rows: pd.DataFrame, task: Task, options: TrialOptions) -> Indices:
    """Per judged row, the position of the class that was answered, or `NO_ANSWER`."""
    said = _answers(rows, task, options)
    said = np.where(rows["correct"] == 1, task.right_answers(rows["label"]), said)
    return np.where(rows["timeout"] | (said == len(task.named)), NO_ANSWER, said)


def _name_the_target(task: Task) -> str:
    return f"Name them with --target; the classes are {listing(task.classes, 20)}."


def _is_go_no_go(
    rows: pd.DataFrame, silent: Mask, no_go: Mask, has_classes: bool, options: TrialOptions
) -> bool:
    if options.task != "auto":
        return options.task == "go-no-go"
    right = rows["correct"] == 1
    if (no_go & right).mean() > 1 - _GO_NO_GO_FIT and not no_go.all():
        # Then going is right for the same images throughout, or for one class per participant.
        judged = rows.assign(go_is_right=right != no_go).dropna(subset="correct")
        rule, within = judged["go_is_right"], [judged["image"]]
        if has_classes:
            rule, within = rule == judged["target"], [judged["participant"], judged["condition"]]
        usual_rule = rule.groupby(within).transform("mean") >= 0.5
        if (rule == usual_rule).mean() >= _GO_NO_GO_FIT:
            return True
    advice = (
        "Use --task go-no-go if no response is an answer, --task choice if it is a timeout "
        "(unless marked correct), or --drop for rows that are no trials."
    )
    stop_at(rows, right & silent, "with no response or RT are marked correct", advice)
    answers = rows["response"] if rows["has_response"].all() else right == rows["target"]
    is_one_answer = answers[~no_go].nunique() == 1 and (has_classes or rows["has_response"].all())
    if no_go.sum() >= _SUSPICIOUS_COUNT and (silent.mean() >= _SUSPICIOUS_SHARE or is_one_answer):
        stop_at(rows, no_go, f"of {len(rows):,} have no response", advice)
    return False


def _judge_go_no_go(
    rows: pd.DataFrame, no_go: Mask, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> Numbers:
    if task is None:
        raise InputError(f"Judging go/no-go trials {_NO_CLASSES}")
    stay, go = DISTRACTOR, TARGET
    if DISTRACTOR in _answers(rows[~no_go], task, options):
        stay, go = go, stay
    audit.assume(f"Going is right for {task.answers[go]}s.")
    correct = task.judge(np.where(no_go, stay, go), rows["label"]).astype(float)
    differ = (rows["correct"] == 1 - correct) & ~no_go
    advice = "Check --target, or use --correct-column none."
    stop_at(rows, differ, "are marked in a way that does not fit a go/no-go task", advice)
    return correct


def _judge_responses(
    rows: pd.DataFrame, task: Task | None, options: TrialOptions, audit: TrialAudit
) -> Numbers:
    """The correct column; where it is empty, what the response and the class or answer imply."""
    check_outcomes_vary(rows["correct"], options)
    correct, responses = rows["correct"].to_numpy(copy=True), rows["response"]
    if task:
        answers = _answers(rows, task, options)
        by_class = np.where(answers == NO_ANSWER, np.nan, task.judge(answers, rows["label"]))
    elif options.responses:
        raise InputError(f"--responses {_NO_CLASSES}")
    else:
        labels = rows["label"].str.casefold()
        names = set(filter(is_word, labels.unique()))
        by_class = np.where(responses.isin(names), responses == labels, np.nan)
    keyed, same = (rows["answer"] != "") & (responses != ""), responses == rows["answer"]
    # Never equal means two codes, such as key numbers and letters.
    by_answer = np.where(keyed & bool((keyed & same).any()), same, np.nan)
    marks = np.where(np.isnan(correct) & bool(options.answer_column), by_answer, correct)
    differ = marks == 1 - by_class
    if task and task.named:
        _check_naming(rows, task)
    elif task and _is_many_way(rows, ~np.isnan(by_class), options):
        audit.collapsed = True
        audit.assume("Responses that name a class were collapsed to target or distractor.")
        # Calling a dog a cat is marked wrong, but is right if both are targets.
        differ &= marks == 1
        correct[:] = by_answer[:] = np.nan
    marked_by = "--answer-column" if options.answer_column else "--correct-column"
    advice = f"Check --responses and --target, or use {marked_by} or --response-column none."
    stop_at(rows, differ, "have a mark that contradicts the response and the class", advice)
    for source, implied in (("the image's class", by_class), ("the answer column", by_answer)):
        gaps = np.isnan(correct) & ~np.isnan(implied)
        correct[gaps] = implied[gaps]
        audit.assume(f"{gaps.sum():,} responses were judged against {source}.", gaps.any())
    words = listing(word[:40] for word in sorted(set(responses[np.isnan(correct)])))
    advice = (
        "Use --responses KEY=CLASS,... with known classes, --correct-column, --answer-column, "
        "--no-response CODE or --task go-no-go, or leave the rows out with --drop."
    )
    stop_at(rows, np.isnan(correct), f"have a response that can't be judged ({words})", advice)
    return correct


def _keys_used(rows: pd.DataFrame) -> tuple["pd.Series[str]", "pd.Series[bool]", int]:
    """Each row's key, whether it was right, and the most right keys that one participant used."""
    keys = rows["response"].where(rows["has_response"], rows["answer"]).replace("", None)
    is_right = (rows["correct"] == 1) | (keys == rows["answer"])
    return keys, is_right, keys.where(is_right).groupby(rows["participant"]).nunique().max()


def _check_naming(rows: pd.DataFrame, task: Task) -> None:
    """A study of targets against distractors, with --target forgotten, must not pass for naming."""
    _, is_right, most_keys = _keys_used(rows)
    most_classes = rows["label"].where(is_right).groupby(rows["participant"]).nunique().max()
    if 0 < most_keys <= 2 < most_classes:
        raise InputError(
            f"Two responses are right for {most_classes} classes, so some classes must have been "
            f"the targets. {_name_the_target(task)}"
        )


def _is_many_way(rows: pd.DataFrame, understood: Mask, options: TrialOptions) -> bool:
    """Whether people named one of many classes. Stops if they may have and it can't be undone."""
    if options.two_way or rows["label"].nunique() <= 2:
        return False
    keys, is_right, most_keys = _keys_used(rows)
    if understood.any():
        return bool(max(most_keys, keys[understood].nunique()) > 2)
    if most_keys > 2 or (not most_keys and is_right.any() and options.target):
        raise InputError(
            f"There are {rows['label'].nunique()} classes, so a correct response may be the right "
            "class, not just target or distractor. If so, give the responses (--response-column, "
            "--responses KEY=CLASS,...); else use --two-way."
        )
    return False


def _response_classes(options: TrialOptions) -> dict[str, str]:
    pairs = (pair.casefold().rpartition("=") for pair in options.responses)
    return {response.strip(): name.strip() for response, _, name in pairs}


def _answers(rows: pd.DataFrame, task: Task, options: TrialOptions) -> Indices:
    """The task's answer that each response stands for, or `NO_ANSWER`."""
    named, mapped = task.answers_by_name(), _response_classes(options)
    if unknown := sorted(set(mapped.values()) - named.keys()):
        choices = listing(named, 20)
        raise InputError(f"--responses: there is no class {listing(unknown)}. Use {choices}.")
    meaning = {name: answer for name, answer in named.items() if is_word(name)}
    meaning |= {response: named[name] for response, name in mapped.items()}
    return np.asarray(each(lambda word: meaning.get(word, NO_ANSWER), rows["response"], np.intp))
