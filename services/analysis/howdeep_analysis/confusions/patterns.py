"""Patterns of errors, of people and of readouts, as rows that can be correlated.

`answers` is the right one for each image, `counts` is how often people gave each (images, classes)
answer, and `margins` is (readouts, images, rivals). A cell that has no value is NaN.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from howdeep_analysis.agreement.ranks import Array, correlate, divide
from howdeep_analysis.readout.layer_scores import scores_of
from howdeep_analysis.readout.many_classes import rivals_of

D_PRIME_CAP = 5
"""Brain-Score's."""


def chosen_classes(answers: Array, margins: Array) -> Array:
    """(readouts, images)"""
    best_rival = rivals_of(answers, margins.shape[-1] + 1)[range(len(answers)), margins.argmin(-1)]
    return np.where(scores_of(margins) > 0, answers, best_rival)


def confusion_matrix(answers: Array, counts: Array) -> Array:
    """(shown, answered)"""
    classes = counts.shape[1]
    cells = answers[:, None] * classes + np.arange(classes)
    return np.bincount(cells.ravel(), counts.ravel(), classes**2).reshape(classes, classes)


def readout_matrices(answers: Array, chosen: Array, weights: Array, classes: int) -> Array:
    """(readouts, shown, answered), with image i shown `weights[i]` times."""
    matrices = [np.bincount(cells, weights, classes**2) for cells in answers * classes + chosen]
    return np.reshape(matrices, (-1, classes, classes))


def error_rates(matrices: Array) -> Array:
    """(..., shown, answered) counts -> the shares of each row that lie off the diagonal."""
    rates = _share(matrices, matrices.sum(axis=-1, keepdims=True))
    return np.asarray(rates[..., ~np.eye(matrices.shape[-1], dtype=bool)])


def human_i2n(answers: Array, counts: Array) -> Array:
    """The hit rate against a rival is that among the answers that name either of the two."""
    images = np.arange(len(answers))[:, None]
    right = counts[images, answers[:, None]]
    wrong = counts[images, rivals_of(answers, counts.shape[1])]
    return i2n(answers, _share(right, right + wrong))


def readout_i2n(answers: Array, margins: Array) -> Array:
    """A readout has no trials: it gets normal noise as wide as its margins are within a class."""
    rows = []
    for own in margins:
        spread = (own - _class_means(answers, own)[answers]).std()
        rows.append(i2n(answers, ndtr(divide(own, spread))))
    return np.array(rows)


def i2n(answers: Array, hit_rates: Array) -> Array:
    """(images, rivals) hit rates -> each image's d' against each rival, less its class's mean.

    The signature B.I2n of Rajalingham et al. (2018), with Brain-Score's false alarms and cap.
    """
    classes = hit_rates.shape[1] + 1
    shown, rivals = np.arange(classes)[:, None], rivals_of(np.arange(classes), classes)
    misses = np.full((classes, classes), np.nan)
    misses[shown, rivals] = 1 - _class_means(answers, hit_rates)
    false_alarms = misses[rivals, shown]
    with np.errstate(invalid="ignore"):  # Neither hits nor false alarms: no d'.
        d_primes = (ndtri(hit_rates) - ndtri(false_alarms)[answers]).clip(-D_PRIME_CAP, D_PRIME_CAP)
    return np.ravel(d_primes - _class_means(answers, d_primes)[answers])


def correlate_patterns(rows: Array, other: Array) -> Array:
    """Per row, Pearson's r over the cells that `other` has; NaN where either does not vary."""
    known = ~np.isnan(other)
    both = np.nan_to_num(np.vstack([rows[:, known], other[known]]))
    both -= divide(both.sum(axis=1, keepdims=True), known.sum())
    varies = np.vecdot(both, both) > 1e-18
    return np.where(varies[:-1] & varies[-1], correlate(both[:-1], both[-1:])[:, 0], np.nan)


def _class_means(answers: Array, values: Array) -> Array:
    """(images, rivals) -> (classes, rivals)"""
    members = np.equal.outer(np.arange(values.shape[1] + 1), answers).astype(float)
    return _share(members @ np.nan_to_num(values), members @ ~np.isnan(values))


def _share(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, np.nan))
