"""What the confusions add to the result's sentences and to layers.csv."""

import pandas as pd

from howdeep_analysis.confusions.results import Confusions
from howdeep_analysis.confusions.summary import MOST_CLASSES
from howdeep_analysis.report.sentences import in_words
from howdeep_analysis.results import Results, with_interval

_TITLES = {"confusion_r": "Correlation of confusions", "i2n": "I2n"}


def with_confusions(results: Results, confusions: Confusions | None) -> Results:
    lines = [_sentence(confusions, name) for name in _TITLES] if confusions else []
    if not confusions and (classes := len(results.stimuli.classes)) > 2:
        lines = [
            f"No confusion matrices, as there are over {MOST_CLASSES} classes."
            if classes > MOST_CLASSES
            else "No confusion matrices, as no wrong response names a class (--response-column, "
            "--responses KEY=CLASS,...)."
        ]
    return results.model_copy(update={"confusions": confusions, "context": results.context + lines})


def _sentence(confusions: Confusions, name: str) -> str:
    known = [it for it in confusions.layers if it.estimates[name].value is not None]
    if not known:
        return f"{_TITLES[name]}: {in_words(confusions.layers[-1].estimates[name])}."
    # No interval: a layer's own does not allow for having picked it.
    best = max(known, key=lambda it: it.estimates[name].value or 0)
    ceiling = in_words(confusions.ceilings[name])
    return (
        f"{_TITLES[name]}: highest at {best.layer} of {best.model}, with "
        f"r = {best.estimates[name].value:z.2f}. Its noise ceiling: {ceiling}."
    )


def with_confusion_columns(layers: pd.DataFrame, confusions: Confusions | None) -> pd.DataFrame:
    if confusions is None:
        return layers
    rows = []
    for it in confusions.layers:
        row: dict[str, object] = {"model": it.model, "layer": it.layer}
        for name, estimate in it.estimates.items():
            row |= with_interval(name, estimate)
        rows.append(row)
    return layers.merge(pd.DataFrame(rows), "left", ["model", "layer"])
