"""How often intervals hold the truth, which is a quantity's mean over the other studies."""

import numpy as np


def as_numbers(estimates) -> np.ndarray:
    """Estimates by study and curve -> (studies, curves, 3): value, low, high."""
    return np.array([[(it.value, it.low, it.high) for it in row] for row in estimates], float)


def truth_of(numbers: np.ndarray) -> np.ndarray:
    values = numbers[..., 0]
    return (values.sum(axis=0) - values) / (len(values) - 1)


def coverage(numbers: np.ndarray, truth: np.ndarray | None = None) -> np.ndarray:
    truth = truth_of(numbers) if truth is None else truth
    return (numbers[..., 1] <= truth) & (truth <= numbers[..., 2])
