"""Partial rank correlations: what layers and people share once other things are held constant.

Both sides are ranked, the least-squares fit of the controls' ranks is taken from each, and the
residuals are correlated.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from howdeep_analysis.agreement.ranks import Array, correlate, divide, ranks
from howdeep_analysis.agreement.resampling import Draws, Resampled, Tallies, over_people
from howdeep_analysis.readout.replicates import Contrasts

_ROUNDING = 1e-8


@dataclass(frozen=True)
class Controls:
    """What is held constant: the scores of layers, and covariates."""

    values: Array
    """(controls, images)"""
    refits: Array
    """(controls, contrasts, 2, images), as in `Contrasts`. A covariate's are its values."""

    @classmethod
    def none(cls, contrasts: Contrasts) -> "Controls":
        return cls(np.zeros((0, contrasts.scores.shape[-1])), contrasts.scores[:0])

    def __getitem__(self, images: Array) -> "Controls":
        return Controls(self.values[:, images], self.refits[..., images])

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Residuals:
    """The curves' ranks less what the controls explain, with length 1, or 0 if nothing is left."""

    basis: Array
    """(images, dimensions): orthonormal, and spans what is held constant."""
    curves: Array
    """(curves, images)"""

    @classmethod
    def of(cls, scores: Array, controls: Array, classes: Array | None = None) -> "Residuals":
        """With `classes`, each class's mean is held constant too."""
        classes = np.zeros(scores.shape[1]) if classes is None else classes
        held = np.vstack([classes == np.unique(classes)[:, None], ranks(controls)])
        basis = orth(_unit(held).T, rcond=_ROUNDING)
        return cls(basis, _unit(_without(basis, ranks(scores))))

    @classmethod
    def of_refits(
        cls, contrasts: Contrasts, controls: Controls, classes: Array | None = None
    ) -> list["Residuals"]:
        """For both sides of each contrast, in order.

        A refit of a curve meets the control layers' refit on the same training images, so the
        variance includes theirs, and leaves out what moves both alike.
        """
        return [
            cls.of(contrasts.scores[:, pair, side], controls.refits[:, pair, side], classes)
            for pair, side in np.ndindex(contrasts.scores.shape[1:3])
        ]

    def unexplained(self, rows: Array) -> Array:
        return _without(self.basis, rows)

    def leverage(self) -> float:
        """Residuals vary less than new images would: their spread is too small by this factor."""
        images, dimensions = self.basis.shape
        return float(np.sqrt(max(images - 1, 1) / max(images - dimensions, 1)))


def resample_partial_rho(
    model: Array, contrasts: Contrasts, controls: Controls, people: Tallies, draws: Draws
) -> Resampled:
    """As `resample_rho`. The residuals are resampled, which is right to first order."""
    human = ranks(people.means()[None])
    observed = Residuals.of(model, controls.values)
    rows = np.vstack([observed.curves, observed.unexplained(human)])
    over_participants, over_trials = over_people(
        lambda means: correlate(rows, observed.unexplained(ranks(means))), people, draws
    )
    value = correlate(rows[:-1], rows[-1:])
    over_images = _weighted_pearson(rows[:-1], rows[-1], draws.images)
    weights = draws.for_refits()
    rhos = [
        _weighted_pearson(refit.curves, refit.unexplained(human)[0], weights)
        for refit in Residuals.of_refits(contrasts, controls)
    ]
    refits = refit_differences(contrasts, rhos, len(model), weights.shape[1])
    return Resampled(
        value=value[:, 0],
        over_images=value + (over_images - value) * observed.leverage(),
        over_participants=over_participants[:-1],
        over_trials=over_trials[:-1],
        refits=refits[..., 0],
        refits_over_images=refits[..., 1:],
        image_freedom=draws.image_freedom - len(controls),
        refit_freedom=contrasts.freedom,
        freedom=draws.freedom,
        shrinkage=float(over_trials[-1].mean()),
    )


def refit_differences(contrasts: Contrasts, sides: list[Array], rows: int, draws: int) -> Array:
    """A (rows, draws) statistic for each of `Residuals.of_refits` -> (rows, contrasts, draws)."""
    return contrasts.differences(np.reshape(sides, (-1, 2, rows, draws)).transpose(2, 0, 1, 3))


def unexplained_in_each_row(values: Array, controls: Array) -> Array:
    """Centred (..., rows, n) values less their fit by each row's own (rows, controls, n)."""
    inverse = np.linalg.pinv(controls @ controls.mT, rcond=_ROUNDING, hermitian=True)
    fit = controls.mT @ (inverse @ (controls @ values[..., None]))
    result: Array = values - fit[..., 0]
    return result


def _without(basis: Array, rows: Array) -> Array:
    rest = rows - rows @ basis @ basis.T
    result: Array = rest * (_length(rest) > _ROUNDING * _length(rows))
    return result


def _length(rows: Array) -> Array:
    result: Array = np.linalg.norm(rows, axis=1, keepdims=True)
    return result


def _unit(rows: Array) -> Array:
    return divide(rows, _length(rows))


def _weighted_pearson(rows: Array, other: Array, weights: Array) -> Array:
    """(rows, draws): the correlation with `other` if image i occurs `weights[i, draw]` times."""
    shares = weights / weights.sum(axis=0, dtype=np.float64).clip(min=1)
    means, other_mean = rows @ shares, other @ shares
    variances = (rows**2 @ shares - means**2) * (other**2 @ shares - other_mean**2)
    return divide((rows * other) @ shares - means * other_mean, np.sqrt(variances.clip(min=0)))
