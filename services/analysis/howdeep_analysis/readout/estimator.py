"""The readout as a scikit-learn classifier."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from howdeep_analysis.readout import many_classes
from howdeep_analysis.readout.classifier import MAX_WIDENINGS, Boundaries, Choice, choose, fit
from howdeep_analysis.readout.devices import fitted_on
from howdeep_analysis.readout.feature_matrix import Array, fastest_form
from howdeep_proto.arrays import Flags, Indices
from howdeep_proto.options.readout import DEFAULT_CS, Classifier, CRule, ReadoutOptions


class ReadoutCV(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A linear classifier that chooses its C by cross-validation.

    It fits the features as they are given, in float32: scale them first. All classes weigh the
    same and the intercept is not penalised. If they differ much in size, cross-validation also
    places the boundary. Of three or more classes, each is fitted against the rest, with one C.

    Parameters
    ----------
    Cs : the values of C, as `LinearSVC` and `LogisticRegression` mean it.
    cv : a number of stratified folds, a splitter, or (train, test) pairs.
    classifier : "svm" (squared hinge) or "logistic".
    rule : "best", or "one-se" for the smallest C within one standard error of the best.
    widen : whether to try up to three more powers of ten when the first or last C is best.
    device : "cpu", "cuda", "cuda:N", or "auto" for a GPU where there is one and it pays.

    Attributes
    ----------
    C_ : the chosen C. Accuracies within 0.001 tie, and the smaller C wins.
    Cs_, scores_ : every C that was tried, and its cross-validated balanced accuracy.
    coef_, intercept_ : of shapes (n_classes, n_features) and (n_classes,); one row for two.
    converged_ : whether every fit converged. If not, `fit` warns.
    """

    def __init__(
        self,
        Cs: Sequence[float] = DEFAULT_CS,
        cv: Any = 5,
        classifier: Classifier = "svm",
        rule: CRule = "best",
        widen: bool = False,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.cv = cv
        self.classifier = classifier
        self.rule = rule
        self.widen = widen
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` goes to the splitter."""
        options = ReadoutOptions(
            c_grid=np.asarray(self.Cs).tolist(), classifier=self.classifier, c_rule=self.rule
        )
        features, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        check_classification_targets(labels)
        self.classes_, answers = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has one class, and a classifier needs two or more.")
        splits = check_cv(self.cv, labels, classifier=True).split(features, labels, groups)
        trains, tests = _as_flags(list(splits), answers)

        # With a free intercept, centring changes nothing but the speed.
        mean = features.mean(axis=0, dtype=np.float64).astype(features.dtype)
        centred = np.subtract(features, mean, out=np.empty(features.shape, np.float32))
        widenings = MAX_WIDENINGS if self.widen else 0

        def train(values: Array) -> tuple[Choice, Boundaries]:
            matrix = fastest_form(values)
            if len(self.classes_) == 2:
                choice = choose(matrix, answers == 1, trains, tests, options, widenings)
                return choice, fit(matrix, answers[None] == 1, choice, options)
            choice = many_classes.choose(matrix, answers, trains, tests, options, widenings)
            return choice, many_classes.fit(matrix, answers[None], choice, options)

        choice, fitted = fitted_on(self.device, centred, train)

        self.C_ = choice.C
        self.Cs_, self.scores_ = np.array(list(choice.accuracies.items())).T
        self.coef_ = fitted.weights
        self.intercept_ = fitted.intercepts - fitted.weights @ mean
        self.converged_ = fitted.converged
        if not self.converged_:
            message = "The solver did not converge. Scale the features, or use smaller Cs."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """A column per class. Of two classes, one value that is positive for `classes_[1]`."""
        check_is_fitted(self)
        decisions = np.asarray(validate_data(self, X, reset=False) @ self.coef_.T + self.intercept_)
        return decisions[:, 0] if len(self.classes_) == 2 else decisions

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        decisions = self.decision_function(X)
        answers = (decisions > 0).astype(int) if decisions.ndim == 1 else decisions.argmax(axis=1)
        return np.asarray(self.classes_[answers])


def _as_flags(splits: list[tuple[Any, Any]], answers: Indices) -> tuple[Flags, Flags]:
    trains, tests = np.zeros((2, len(splits), len(answers)), dtype=bool)
    for fold, (train, test) in enumerate(splits):
        trains[fold, train] = tests[fold, test] = True
    if any(len(set(answers[rows])) <= answers.max() for rows in (*trains, tests.any(axis=0))):
        raise ValueError("Each class must be in every training fold and in a test fold.")
    return trains, tests
