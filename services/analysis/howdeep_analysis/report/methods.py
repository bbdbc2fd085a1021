"""The methods, for a paper. Two analyses that differ never get the same text."""

import hashlib
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from howdeep_analysis.report.templating import TEMPLATES
from howdeep_analysis.results import ModelRecord, Results
from howdeep_analysis.wording import Wording
from howdeep_proto.options.analysis import AnalysisOptions

_MARKDOWN = re.compile(r"[\\`*<>\[\]&$~]|\b_|_\b|^#")


def methods_of(results: Results) -> list[str]:
    """Paragraphs. The last names the options, the data and the models exactly."""
    defaults = AnalysisOptions().model_dump(mode="json")
    question = results.agreement.question
    text = TEMPLATES.get_template("methods.txt").render(
        dict(results),
        # What format 1 had no option for, it did in the default way, apart from the averaging.
        options=defaults | {"unit_samples": 1} | results.options,
        counts=Counter(results.excluded),
        words=Wording(question),
        unrecorded=[name for name in results.options["model"] if not results.models[name].input],
        # Of the controls, only these are named in quotes.
        covariates=[name for name in question.controls if name.startswith(("'", '"'))],
        flags=shlex.join(_flags(results.options, defaults)),
        # A file's name can say whose trials it holds.
        trials_sha256=_digest(sorted(results.trial_files.items())),
        models_sha256=_digest([_identity(record) for record in results.models.values()]),
    )
    return [paragraph for paragraph in text.splitlines() if paragraph]


def as_markdown(paragraphs: list[str]) -> str:
    escaped = [_MARKDOWN.sub(r"\\\g<0>", paragraph) for paragraph in paragraphs]
    return "\n\n".join(["# Methods", *escaped]) + "\n"


def _identity(record: ModelRecord) -> tuple[str, str]:
    """A torch module in memory prepares its own input, and has a new identity in every run."""
    return record.provenance.weights_sha256, record.provenance.identity if record.input else ""


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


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
