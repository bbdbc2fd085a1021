"""Accuracy, d' and reaction times, with intervals over participants."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from howdeep_analysis.behavior.anova import ALPHA, compare_conditions
from howdeep_analysis.behavior.conditions import natural_order
from howdeep_analysis.behavior.results import (
    Behavior,
    Interval,
    Participant,
    Performance,
)
from howdeep_analysis.trials.reader import Trials
from howdeep_analysis.trials.sheet import Numbers
from howdeep_proto.errors import InputError

BIN_MS = 20
MAX_CONDITIONS = 12
_RATES = ("timeout_rate", "accuracy", "hit_rate", "false_alarm_rate")


def summarise_behavior(trials: Trials) -> Behavior:
    table = trials.table
    if table.empty:
        raise InputError("A table of scores has no trials to summarise. Give the trial files.")
    named = len(trials.task.named) if trials.task else 0
    choices = named or 2
    sums, onsets = _sums(table), min_rts(table, choices)
    overall = _performance(table, sums, onsets, choices)
    each_person = _measures(sums) | {"min_rt_ms": onsets.reindex(sums.index).to_numpy()}
    people = [
        Participant(
            participant=name,
            trials=sums["trials"].iloc[row],
            timeouts=sums["timeouts"].iloc[row],
            **{
                field: _finite(each_person[field][row])
                for field in ("accuracy", "d_prime", "rt_mean_ms", "min_rt_ms")
            },
        )
        for row, name in enumerate(sums.index)
    ]
    notes = _notes(overall, table, named)
    by_condition, anova = {}, None
    names = sorted(set(table["condition"].unique()) - {""}, key=natural_order)
    if len(names) > MAX_CONDITIONS:
        notes.append(
            f"The {len(names):,} conditions are not compared: the limit is {MAX_CONDITIONS}."
        )
    elif len(names) > 1:
        parts = {name: table[table["condition"] == name] for name in names}
        by_condition = {
            n: _performance(p, _sums(p), min_rts(p, choices), choices) for n, p in parts.items()
        }
        anova = compare_conditions(parts, notes)
    return Behavior(
        **dict(overall),
        by_participant=people,
        by_condition=by_condition,
        anova=anova,
        notes=notes,
        go_no_go=trials.is_go_no_go,
        classes_named=named,
        collapsed=trials.audit.collapsed,
    )


def min_rts(table: pd.DataFrame, choices: int = 2) -> "pd.Series[float]":
    """Participant -> centre of the first bin whose responses are significantly above chance."""
    timed = table[table["rt_ms"].notna()]
    bins = timed.assign(centre=(timed["rt_ms"] // BIN_MS + 0.5) * BIN_MS)
    counts = bins.groupby(["participant", "centre"])["correct"].agg(["sum", "size"]).reset_index()
    p = special.bdtrc(counts["sum"].to_numpy(int) - 1, counts["size"].to_numpy(int), 1 / choices)
    return counts[p < ALPHA].groupby("participant")["centre"].min()


def _sums(table: pd.DataFrame) -> pd.DataFrame:
    """A row per participant. Every measure is a function of these sums."""
    correct, target = table["correct"], table["target"]
    scored, rt = correct.notna(), table["rt_ms"].where(correct == 1)
    terms = {
        "trials": 1,
        "timeouts": table["timeout"],
        "scored": scored,
        "right": correct,
        "targets": scored & target,
        "hits": correct.where(target),
        "false_alarms": 1 - correct.where(~target),
        "timed": rt.notna(),
        "rt": rt,
        "rt_squared": rt**2,
    }
    return pd.DataFrame(terms).groupby(table["participant"]).sum()


def _measures(sums: pd.DataFrame) -> dict[str, Numbers]:
    """One value per row of sums; NaN where its trials are lacking."""
    s = {str(name): sums[name].to_numpy(float) for name in sums}
    distractors = np.where(s["targets"] > 0, s["scored"] - s["targets"], np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        z_hits, z_alarms = _z(s["hits"], s["targets"]), _z(s["false_alarms"], distractors)
        spread = np.maximum(s["rt_squared"] - s["rt"] ** 2 / s["timed"], 0)
        return {
            "timeout_rate": s["timeouts"] / s["trials"],
            "accuracy": s["right"] / s["scored"],
            "hit_rate": s["hits"] / s["targets"],
            "false_alarm_rate": s["false_alarms"] / distractors,
            "d_prime": z_hits - z_alarms,
            "criterion": -(z_hits + z_alarms) / 2,
            "d_prime_2afc": np.sqrt(2) * _z(s["right"], s["scored"]),
            "rt_mean_ms": s["rt"] / s["timed"],
            "rt_sd_ms": np.sqrt(spread / np.where(s["timed"] > 1, s["timed"] - 1, np.nan)),
        }


def _z(count: Numbers, total: Numbers) -> Numbers:
    """A rate of 0 or 1 has no z, so it is moved half a trial inwards."""
    return np.asarray(special.ndtri(np.clip(count, 0.5, total - 0.5) / total))


def _performance(
    table: pd.DataFrame, sums: pd.DataFrame, onsets: "pd.Series[float]", choices: int
) -> Performance:
    total = sums.sum()
    pooled = {name: values[0] for name, values in _measures(total.to_frame().T).items()}
    left_out = _measures(total - sums)
    if choices > 2:
        pooled["d_prime_2afc"], left_out["d_prime_2afc"] = np.nan, np.array([])
    intervals = {n: _jackknife(pooled[n], left_out[n], is_rate=n in _RATES) for n in pooled}
    intervals["min_rt_ms"] = _median_interval(np.asarray(onsets, np.float64))
    values: dict[str, Any] = {name: _finite(value) for name, value in pooled.items()}
    return Performance(
        participants=len(sums),
        images=table["image"].nunique(),
        trials=len(table),
        timeouts=total["timeouts"],
        min_rt_ms=onsets.median() if len(onsets) else None,
        without_min_rt=len(sums) - len(onsets),
        intervals={name: interval for name, interval in intervals.items() if interval},
        **values,
    )


def _jackknife(estimate: float, left_out: Numbers, is_rate: bool) -> Interval | None:
    """Student's interval from the estimates that each leave one participant out."""
    count = len(left_out)
    if count < 2 or not np.isfinite(left_out).all() or np.ptp(left_out) < 1e-12:
        return None
    reach = special.stdtrit(count - 1, 1 - ALPHA / 2) * np.sqrt((count - 1) * left_out.var())
    if not is_rate:
        return estimate - reach, estimate + reach
    # On the logit scale, which keeps the interval within 0 and 1.
    centre, reach = special.logit(estimate), reach / (estimate * (1 - estimate))
    return special.expit(centre - reach), special.expit(centre + reach)


def _median_interval(values: Numbers) -> Interval | None:
    """Between order statistics, by the sign test. It takes six values."""
    ordered, count = np.sort(values), len(values)
    rank = np.count_nonzero(special.bdtr(np.arange(count), count, 0.5) <= ALPHA / 2)
    return (ordered[rank - 1], ordered[-rank]) if rank else None


def _notes(overall: Performance, table: pd.DataFrame, named: int) -> list[str]:
    rates = {overall.hit_rate, overall.false_alarm_rate, overall.accuracy}
    rates = rates if named <= 2 else set()
    conditions = {
        "No d' or criterion: they take scored targets and distractors. Give the image folder or "
        "--label-column, and --target.": overall.d_prime is None and named <= 2,
        "A rate of 0 or 1 was moved half a trial inwards to give a finite d'.": rates & {0, 1},
        "No intervals: they take at least two participants.": overall.participants < 2,
        "No RT deviation: fewer than two correct responses have an RT.": overall.rt_sd_ms is None,
        "No MinRT: nobody has a 20 ms bin of RTs above chance.": overall.min_rt_ms is None,
        "MinRT takes chance to be one half, but the classes are unbalanced.": (
            overall.min_rt_ms and overall.d_prime and abs(table["target"].mean() - 0.5) > 0.1
        ),
    }
    return [note for note, applies in conditions.items() if applies]


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
