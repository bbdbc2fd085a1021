"""The words that say what rho is, for sentences, axes and the methods."""

from collections.abc import Sequence
from dataclasses import dataclass

from howdeep_analysis.agreement.results import Question

_MOST_NAMED = 4


@dataclass(frozen=True)
class Wording:
    question: Question

    @property
    def rho(self) -> str:
        return "partial rho" if self.question.controls else "rho"

    @property
    def people(self) -> str:
        """What a layer agrees with."""
        usual = {"accuracy": "people", "rt": "people's speed"}
        sign = "low " if self.question.lower_is_easier else ""
        return usual.get(self.question.measure, f"people's {sign}{self.question.measure!r}")

    @property
    def beyond(self) -> str:
        """Empty, or with a space in front."""
        controls = list(self.question.controls)
        if len(controls) > _MOST_NAMED:
            controls[_MOST_NAMED - 1 :] = [f"{len(controls) - _MOST_NAMED + 1} more"]
        return f" beyond {joined(controls)}" if controls else ""

    @property
    def value(self) -> str:
        """What an image has from people."""
        usual = {"accuracy": "human score", "rt": "mean correct RT in ms"}
        return usual.get(self.question.measure, f"mean {self.question.measure!r}")

    @property
    def definition(self) -> str:
        """Follows "Rho is"."""
        controls = self.question.controls
        text = (
            f"Spearman's {'partial ' * bool(controls)}correlation between model scores and each "
            f"image's {self.value}"
        )
        if controls:
            text += f", controlling for {joined(controls)}"
        if self.question.lower_is_easier:
            text += ", with its sign reversed because lower values are easier"
        return text

    @property
    def grouping(self) -> str:
        return {
            "rt": "into each participant's responses up to and above their median RT, on the "
            "images that have both"
        }.get(str(self.question.by), f"by {self.question.by}")

    def group(self, name: str) -> str:
        return f"{name} responses" if self.question.by == "rt" else f"{self.question.by} {name!r}"


def joined(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
