"""Reads and replaces an analysis folder. The light client does both, for one from a server."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from howdeep_proto.errors import ConflictError, InputError
from howdeep_proto.files.outputs import new_folder
from howdeep_proto.files.tables import read_csv
from howdeep_proto.files.versions import check_version

FORMAT = "howdeep-analysis"
FORMAT_VERSION = 2
RESULTS = "results.json"
REPORT = "report.html"
METHODS = "methods.md"
FIGURES = "figures"
KEY_TO_LAYERS = (
    "P(peak) is the share of bootstrap draws in which a layer is its model's best; it is no "
    "p-value. A tied layer may be the best one, as no other clearly beats it."
)

_SHARED_FIGURES = ("accuracy", "agreement", "polynomials", "rt", "disagreements")
_MODEL_FIGURES = ("layers", "measures", "scores", "confusions", "conditions", "groups", "shifts")

# Table -> its text columns, and the numbers that are read back from it.
_COLUMNS = {
    "layers": (
        ["model", "layer"],
        ["accuracy", "rho", "rho_low", "rho_high", "p_peak", "peak", "tied"],
    ),
    "controls": (["control", "model", "layer"], []),
    "scores": (["model", "layer", "image"], ["score"]),
    "images": (["image", "label", "sha256"], ["human_score", "target"]),
}
_COLUMNS_WITH_GROUPS = {
    "groups": (["group", "model", "layer"], ["rho"]),
    "shifts": (["model", "group", "against"], ["shift"]),
}


@dataclass(frozen=True, eq=False)
class Analysis:
    """The files of an analysis folder. docs/analysis.md explains every column."""

    folder: Path | None
    """None if nothing was kept on disk."""
    results: dict[str, Any] = field(repr=False)
    layers: pd.DataFrame
    """A row per model and layer."""
    controls: pd.DataFrame = field(repr=False)
    """A row per control and layer."""
    scores: pd.DataFrame = field(repr=False)
    """A row per model, layer and image."""
    images: pd.DataFrame = field(repr=False)
    """A row per image."""
    groups: pd.DataFrame | None = field(default=None, repr=False)
    """With --by, a row per group, model and layer."""
    shifts: pd.DataFrame | None = field(default=None, repr=False)
    """With --by, a row per model and comparison of groups."""

    @property
    def verdict(self) -> str:
        """The answer in words: a line per model, per pair of models, and per test of --by."""
        agreement = self.results["agreement"]
        findings = agreement["verdicts"] + agreement["comparisons"]
        findings += agreement.get("depth_shifts", [])
        return "\n".join(finding["sentence"] for finding in findings)

    @property
    def audit(self) -> list[str]:
        """What was assumed about the input, and what was dropped from it."""
        return list(self.results["audit"])

    @property
    def notes(self) -> list[str]:
        """What to know before trusting the numbers."""
        return list(self.results["notes"])


def read_results(folder: Path) -> dict[str, Any]:
    path = folder / RESULTS
    try:
        results = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"There is no {str(path)!r}. Name a folder that `howdeep analyze` wrote."
        ) from None
    except ValueError:
        results = None
    if not isinstance(results, dict) or results.get("format") != FORMAT:
        raise InputError(f"{str(path)!r} is damaged or is not howdeep's. Name another folder.")
    check_version(results.get("format_version"), FORMAT_VERSION, repr(str(path)))
    return results


def read_analysis(folder: str | Path) -> Analysis:
    folder = Path(folder)
    results, tables = read_results(folder), {}
    for name, (text, numbers) in (_COLUMNS | _group_tables(results)).items():
        path = folder / f"{name}.csv"
        try:
            tables[name] = read_csv(path, text)
            tables[name][text + numbers].astype(dict.fromkeys(numbers, float))
        except (FileNotFoundError, KeyError, ValueError) as error:
            raise InputError(
                f"{str(path)!r} is missing or damaged. Run `howdeep analyze` again."
            ) from error
    return Analysis(folder, results, **tables)


def _group_tables(results: dict[str, Any]) -> dict[str, tuple[list[str], list[str]]]:
    return _COLUMNS_WITH_GROUPS if results.get("options", {}).get("by") else {}


def figure_name(kind: str, model: str) -> str:
    """Short enough for a file's name, which has at most 255 bytes."""
    name = f"{kind}-{quote(model, safe='')}" if model else kind
    return name if len(name) <= 250 else f"{name[:100]}-{zlib.crc32(name.encode()):08x}"


@contextmanager
def new_analysis_folder(out: Path) -> Iterator[Path]:
    """Like `new_folder`. No earlier report or figure of ours stays, and all the user's do."""

    def stored_results() -> dict[str, Any]:
        # Many programs write a results.json, and only our own may be replaced.
        return read_results(out) if (out / RESULTS).exists() else {}

    def outdated(draft: Path) -> list[str]:
        earlier, is_redrawn = stored_results(), not (draft / RESULTS).exists()
        if is_redrawn and earlier != at_start:
            raise ConflictError(f"Another run has replaced {str(out)!r} meanwhile.")
        models = earlier.get("models", [])
        kinds = [*_SHARED_FIGURES, *(figure_name(it, m) for it in _MODEL_FIGURES for m in models)]
        figures = [f"{FIGURES}/{it}.{ending}" for it in kinds for ending in ("svg", "pdf", "png")]
        tables = [] if is_redrawn else [f"{name}.csv" for name in _group_tables(earlier)]
        return [REPORT, METHODS, *figures, *tables]

    at_start = stored_results()
    with new_folder(out, RESULTS, outdated, FIGURES) as draft:
        yield draft
