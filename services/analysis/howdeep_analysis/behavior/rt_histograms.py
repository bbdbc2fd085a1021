"""Reaction times in bins, which is all that the report keeps of single trials."""

import numpy as np
import pandas as pd

from howdeep_analysis.behavior.results import RtHistogram
from howdeep_analysis.behavior.summary import BIN_MS

_MOST_BINS = 80
_SHOWN_QUANTILE = 0.995  # One response after a coffee break must not squeeze the rest into a bin.


def rt_histograms(trials: pd.DataFrame, conditions: list[str]) -> dict[str, RtHistogram]:
    """On the same bins for each condition; with no conditions, for all trials under ""."""
    timed = trials[trials["rt_ms"].notna()]
    if timed.empty:
        return {}
    last = timed["rt_ms"].quantile(_SHOWN_QUANTILE)
    width = BIN_MS * (last // (BIN_MS * _MOST_BINS) + 1)
    edges = width * np.arange(last // width + 2)
    parts = {name: timed[timed["condition"] == name] for name in conditions} or {"": timed}
    return {
        name: RtHistogram(
            edges_ms=edges.tolist(),
            correct=np.histogram(part["rt_ms"][part["correct"] == 1], edges)[0].tolist(),
            wrong=np.histogram(part["rt_ms"][part["correct"] == 0], edges)[0].tolist(),
            beyond=int((part["rt_ms"] > edges[-1]).sum()),
        )
        for name, part in parts.items()
    }
