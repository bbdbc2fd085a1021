"""Rows that are left out once all files are read: copies, displays, and the user's exclusions."""

import math

import pandas as pd

from howdeep_analysis.trials.audit import Exclusion, TrialAudit
from howdeep_proto.errors import InputError, listing
from howdeep_proto.options.trials import TrialOptions


def drop_copies(rows: pd.DataFrame, audit: TrialAudit) -> pd.DataFrame:
    """Files with the same trials as an earlier one, such as `s1 (1).csv` or a CSV saved as xlsx."""
    if rows["file"].nunique() == 1:
        return rows
    # Equal RTs prove a copy even where the file's name makes it another participant, and where
    # the file holds other people as well.
    proven = rows.groupby(["file", "participant"])["rt"].transform("nunique") >= 5
    part = [rows["file"], rows["participant"].where(proven, "")]
    content = rows[["image", "correct", "response", "condition"]].assign(
        participant=rows["participant"].mask(proven & rows["id_is_file"], ""),
        rt=rows["rt"].round(2),
        position=rows.groupby(part).cumcount(),
    )
    digests = pd.util.hash_pandas_object(content, index=False).groupby(part).transform("sum")
    shortest_first = rows["file"].sort_values(key=lambda names: names.str.len(), kind="stable")
    copies = rows["file"] != shortest_first.groupby(digests).transform("first").sort_index()
    reason = f"copies of trials in other files ({listing(rows['file'][copies].unique())})"
    return audit.without(rows, copies, reason, "copies")


def drop_displays(rows: pd.DataFrame, matched: bool, audit: TrialAudit) -> pd.DataFrame:
    """Rows for fixation pictures, feedback and the like, which would pass for timeouts."""
    judged = rows["correct"].notna() | (rows["answer"] != "") | (rows["label"] != "")
    judged |= rows["image"].str.contains("/") & matched
    is_trial = (judged | (rows["rt"] > 0)).groupby(rows["shown"]).transform("any")
    recurs = rows.groupby(["participant", "shown"])["row"].transform("size") > 2
    display = ~is_trial & recurs & bool(judged.any())
    reason = f"screens that are never judged ({listing(rows['shown'][display].str[:60].unique())})"
    return audit.without(rows, display, reason)


def exclude(
    rows: pd.DataFrame, is_go_no_go: bool, options: TrialOptions, audit: TrialAudit
) -> pd.DataFrame:
    """Repeats, then responses by their RT, then participants by their accuracy on the rest."""
    again = rows.duplicated(["participant", "image", "condition"])
    if options.repeats == "first":
        rows = audit.without(rows, again, "later showings of an image (--repeats first)", "repeats")
    elif again.any():
        audit.assume(f"{again.sum():,} trials show a participant an image again; all count.")
    if (options.min_rt or options.max_rt) and rows["rt_ms"].isna().all():
        raise InputError("--min-rt and --max-rt need reaction times. Name them with --rt-column.")
    limits: dict[Exclusion, float] = {
        "faster": options.min_rt or 0,
        "slower": options.max_rt or math.inf,
    }
    for word, limit in limits.items():
        beyond = rows["rt_ms"] < limit if word == "faster" else rows["rt_ms"] > limit
        reason = f"{word} than {limit:g} ms"
        if is_go_no_go and beyond.any():
            # Only a go has an RT, so dropping trials by it would drop hits and keep every miss.
            rows = rows.assign(rt_ms=rows["rt_ms"].mask(beyond))
            audit.assume(f"{beyond.sum():,} RTs {reason} are left out; their go responses count.")
            audit.exclude(word, beyond.sum())
        else:
            rows = audit.without(rows, beyond, reason, word)
    if floor := options.min_accuracy:
        poor = ~(rows.groupby("participant")["correct"].transform("mean") >= floor)
        who = rows["participant"][poor].unique()
        reason = f"participants with accuracy under {floor:g} ({listing(who, 20)})"
        rows = audit.without(rows, poor, reason, "accuracy")
        audit.exclude("participants", len(who))
    return rows
