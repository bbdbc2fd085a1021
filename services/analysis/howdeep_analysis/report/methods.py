"""The methods, for a paper. Two analyses that differ never get the same text."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from howdeep_analysis.report.templating import TEMPLATES
from howdeep_analysis.results import Results
from howdeep_analysis.wording import Wording
from howdeep_proto.options.analysis import AnalysisOptions

_MARKDOWN = re.compile(r"[\\`*<>\[\]&$~]|\b_|_\b|^#")


def methods_of(results: Results) -> list[str]:
    """Paragraphs. The last names the options and the data exactly."""
    defaults = AnalysisOptions().model_dump(mode="json")
    digests = "".join(sorted(results.trial_files.values()))
    text = TEMPLATES.get_template("methods.txt").render(
        dict(results),
        # What format 1 had no option for, it did in the default way, apart from the averaging.
        options=defaults | {"unit_samples": 1} | results.options,
        counts=Counter(results.excluded),
        words=Wording(results.agreement.question),
        flags=shlex.join(_flags(results.options, defaults)),
        trials_sha256=hashlib.sha256(digests.encode()).hexdigest(),
    )
    return [paragraph for paragraph in text.splitlines() if paragraph]


def as_markdown(paragraphs: list[str]) -> str:
    escaped = [_MARKDOWN.sub(r"\\\g<0>", paragraph) for paragraph in paragraphs]
    return "\n\n".join(["# Methods", *escaped]) + "\n"


def _flags(options: dict[str, Any], defaults: dict[str, Any]) -> Iterator[str]:
    """As they would be typed, without the note and the defaults."""
    for name, value in options.items():
        if name == "note" or value == defaults.get(name):
            continue
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        else:
            for each in value if isinstance(value, list) else [value]:
                yield f"--{flag}={each}"
