"""What `--by` adds to the folder: two tables, and a sentence on each model."""

import pandas as pd

from howdeep_analysis.agreement.results import Agreement, DepthShifts, Shift
from howdeep_analysis.report.sentences import interval_of
from howdeep_analysis.results import with_interval
from howdeep_analysis.wording import Wording, joined

_MOST_TOLD = 3
_SHIFT_COLUMNS = ["model", "group", "against", "shift", "shift_low", "shift_high", "evident"]


def group_table(agreement: Agreement) -> pd.DataFrame:
    """A row per group, model and layer."""
    rows = []
    for number, group in enumerate(agreement.groups):
        verdicts = {verdict.model: verdict for verdict in group.verdicts if verdict.has_peak}
        centres = {it.model: it.centres[number] for it in agreement.depth_shifts}
        for layer, rho in zip(agreement.layers, group.rho, strict=True):
            if not layer.control:
                verdict = verdicts.get(layer.model)
                row = {"group": group.condition, "model": layer.model, "layer": layer.layer}
                rows.append(
                    row
                    | {"depth": layer.depth, **with_interval("rho", rho)}
                    | {"peak": verdict is not None and layer.layer == verdict.peak}
                    | {"tied": verdict is not None and layer.layer in verdict.tied}
                    | with_interval("centre", centres[layer.model])
                    | with_interval("ceiling", group.reliability.ceiling)
                    | {"participants": group.participants, "images": group.images}
                )
    return pd.DataFrame(rows)


def shift_table(agreement: Agreement) -> pd.DataFrame:
    """A row per model and comparison."""
    rows = [
        {"model": found.model, "group": it.group, "against": it.against or ""}
        | with_interval("shift", it.difference)
        | {"evident": it.is_evident}
        for found in agreement.depth_shifts
        for it in found.shifts
    ]
    return pd.DataFrame(rows, columns=_SHIFT_COLUMNS)


def shift_sentence(found: DepthShifts, agreement: Agreement) -> str:
    words = Wording(agreement.question)
    subject = f"the agreement of {found.model} with {words.people}{words.beyond}"
    reasons = [
        f"for {words.group(group.condition)}, {centre.reason}"
        for group, centre in zip(agreement.groups, found.centres, strict=True)
        if centre.reason
    ]
    if not found.shifts:
        return f"No shift in depth of {subject} can be tested: {reasons[0]}."
    untested = ""
    if reasons:
        untested = f" {len(reasons):,} of {len(found.centres):,} groups have no centre to compare."
    ordered = sorted(found.shifts, key=lambda it: abs(it.difference.value or 0), reverse=True)
    if evident := [shift for shift in ordered if shift.is_evident]:
        told = [f"{_direction(it, words)} ({_size(it)})" for it in evident[:_MOST_TOLD]]
        more = len(evident) - len(told)
        rest = f" shifts.csv has {more:,} more." if more else ""
        return f"The centre of {subject} lies {joined(told)}.{rest}{untested}"
    largest = ordered[0]
    between = "fast and slow responses" if words.question.by == "rt" else f"{words.question.by}s"
    return (
        f"There is no evidence that {subject} shifts in depth between {between} "
        f"({'largest: ' * (len(ordered) > 1)}{_direction(largest, words)} {_size(largest)})."
        f"{untested}"
    )


def _direction(shift: Shift, words: Wording) -> str:
    against = "on average" if shift.against is None else f"for {words.group(shift.against)}"
    way = "shallower" if (shift.difference.value or 0) < 0 else "deeper"
    return f"{way} for {words.group(shift.group)} than {against}"


def _size(shift: Shift) -> str:
    """In the direction of `_direction`."""
    size = shift.difference.negated() if (shift.difference.value or 0) < 0 else shift.difference
    return f"by {size.value:z.3f} of the network's depth, {interval_of(size, 3)}"
