"""How a layer's features become decision scores."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from howdeep_proto.message import Message, Seed, split_names

Classifier = Literal["svm", "logistic"]
CRule = Literal["one-se", "best"]

NO_FAMILIES = "none"
DEFAULT_CS = (1e-5, 1e-4, 1e-3, 1e-2)


def _ascending(values: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(set(values)))


Grid = Annotated[
    tuple[Annotated[float, Field(ge=1e-12, le=1e6)], ...],
    Field(min_length=1, max_length=30),
    BeforeValidator(split_names),
    AfterValidator(_ascending),
]


class ReadoutOptions(Message):
    """Nothing here looks at human data."""

    unit_samples: int = Field(default=4, ge=1, le=32)
    """Average this many readouts, each on its own sample of units. 1 is the paper's way."""
    classifier: Classifier = "svm"
    """A linear SVM with the squared hinge loss, or L2 logistic regression."""
    c_grid: Grid = DEFAULT_CS
    """Values of C to choose from. The grid widens when its edge wins; one value fixes C."""
    c_rule: CRule = "one-se"
    """Take the smallest C within one standard error of the best, which is steadier, or the best."""
    folds: int = Field(default=10, ge=2, le=100)
    """Without a training set: each of this many parts of the stimuli is scored by the others."""
    fold_repeats: int = Field(default=1, ge=1, le=100)
    """Without a training set: average the scores over this many draws of the folds."""
    c_folds: int = Field(default=5, ge=2, le=20)
    """Folds of the cross-validation that chooses C."""
    fold_seed: Seed = 0
    """Seed of the folds and of the shuffled labels."""
    copies: Literal["near", "exact"] = "near"
    """What counts as the same image on both sides of a split: near copies, or equal files only."""
    group_pattern: str | None = Field(default=None, min_length=1, max_length=200)
    """A regular expression whose first group, in a file's name, is the image's source. Images of
    one source share a fold. By default howdeep looks for such families; `none` says there are none.
    """
