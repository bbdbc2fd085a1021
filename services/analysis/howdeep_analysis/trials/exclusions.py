"""Rows that are left out once all files are read: copies, displays, and the user's exclusions."""

import pandas as pd

from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.cells import is_missing
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.names import has_image_ending
from howdeep_proto.options.trials import TrialOptions


def without(
    rows: pd.DataFrame, dropped: "pd.Series[bool]", reason: str, audit: TrialAudit
) -> pd.DataFrame:
    audit.drop(reason, int(dropped.sum()))
    if dropped.all():
        raise InputError(f"No trials are left. {' '.join(audit.lines())}")
    return rows[~dropped] if dropped.any() else rows


def drop_copies(rows: pd.DataFrame, audit: TrialAudit) -> pd.DataFrame:
    """Files with the same trials as an earlier one, such as `s1 (1).csv` or a CSV saved as xlsx."""
    if rows["file"].nunique() == 1:
        return rows
    # Equal RTs prove a copy even where the file's name makes it another participant.
    proven = rows["id_is_file_name"] & (rows.groupby("file")["rt"].transform("nunique") >= 5)
    content = rows[["image", "correct", "response", "condition"]].assign(
        participant=rows["participant"].mask(proven, ""),
        rt=rows["rt"].round(2),
        position=rows.groupby("file").cumcount(),
    )
    digests = pd.util.hash_pandas_object(content, index=False).groupby(rows["file"]).sum()
    digests = digests[sorted(digests.index, key=len)]
    copies = digests.index[digests.duplicated()]
    reason = f"copies of other files ({listing(copies)})"
    return without(rows, rows["file"].isin(copies), reason, audit)


def drop_displays(rows: pd.DataFrame, matched: bool, audit: TrialAudit) -> pd.DataFrame:
    """Rows for masks, fixation pictures and feedback, which would pass for timeouts."""
    judged = rows["correct"].notna() | (rows["answer"] != "")
    classed = (rows["label"] != "") | (matched & each(lambda n: "/" in n, rows["image"], bool))
    is_file = pd.Series(each(has_image_ending, rows["image"], bool), rows.index)
    answered = rows["rt"].notna() | ~each(is_missing, rows["response"], bool)

    # jsPsych saves a row for every screen, under the name of its plugin.
    active = judged if judged.any() else answered
    if active.any() and (rows["plugin"] != "").any():
        display = ~active.groupby(rows["plugin"]).transform("any")
    else:
        display = pd.Series(False, rows.index)
    if (trial := (judged | classed).groupby(rows["shown"]).transform("any")).any():
        recurs = rows.groupby(["participant", "shown"])["row"].transform("size") > 2
        display |= ~trial & (recurs | (~is_file & is_file[trial].all()))
    reason = f"screens that are never judged ({listing(rows['shown'][display].str[:60].unique())})"
    return without(rows, display, reason, audit)


def check_participants(rows: pd.DataFrame, audit: TrialAudit) -> None:
    """Stops where many people would be taken for one, and notes ids that span files."""
    files = rows.groupby("participant")["file"].nunique()
    if len(spread := files.index[files > 1]):
        audit.assume(f"Several files have the same participant: {listing(spread)}.")
    unsure = rows["id_is_file_name"] & ~rows["is_one_run"]
    if len(files) == 1 and unsure.all() and rows.duplicated("shown").mean() >= 0.5:
        raise InputError(
            f"{rows['file'].iloc[0]!r} has no participant column, but its images recur. Name the "
            "column with --participant-column, or use --participant-from file for one person."
        )
    spellings = pd.Series(files.index).groupby(files.index.str.casefold().str.lstrip("0"))
    if alike := [ids for _, ids in spellings if len(ids) > 1]:
        audit.assume(f"Ids that look alike are different participants: {listing(alike[0])}.")


def exclude(rows: pd.DataFrame, options: TrialOptions, audit: TrialAudit) -> pd.DataFrame:
    """Repeats, then responses by their RT, then participants by their accuracy on the rest."""
    again = rows.duplicated(["participant", "image", "condition"])
    if options.repeats == "first":
        rows = without(rows, again, "later showings of an image (--repeats first)", audit)
    elif again.any():
        audit.assume(
            f"{again.sum():,} trials show a participant an image again; all count (--repeats)."
        )
    if (options.min_rt or options.max_rt) and rows["rt_ms"].isna().all():
        raise InputError("--min-rt and --max-rt need reaction times. Name them with --rt-column.")
    if least := options.min_rt:
        rows = without(rows, rows["rt_ms"] < least, f"faster than {least:g} ms", audit)
    if most := options.max_rt:
        rows = without(rows, rows["rt_ms"] > most, f"slower than {most:g} ms", audit)
    if floor := options.min_accuracy:
        poor = ~(rows.groupby("participant")["correct"].transform("mean") >= floor)
        who = listing(rows["participant"][poor].unique(), 20)
        rows = without(rows, poor, f"participants with accuracy under {floor:g} ({who})", audit)
    return rows
