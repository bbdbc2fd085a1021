"""Trials, readouts, statistics, the report and their HTTP app."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from howdeep_analysis.readout.estimator import ReadoutCV

__all__ = ["ReadoutCV"]


def __getattr__(name: str) -> object:
    # scikit-learn takes a second to import, and an analysis does not need it.
    if name == "ReadoutCV":
        from howdeep_analysis.readout.estimator import ReadoutCV

        return ReadoutCV
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
