"""A table with a row per image, of numbers that `--control-for` holds constant."""

import hashlib
from pathlib import Path

import pandas as pd

from howdeep_analysis.trials import cells
from howdeep_analysis.trials.audit import TrialAudit
from howdeep_analysis.trials.columns import roles_in
from howdeep_analysis.trials.formats import read_sheets
from howdeep_analysis.trials.sheet import each
from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.text import read_bytes
from howdeep_proto.images.names import ImageNames, path_parts
from howdeep_proto.options.trials import TrialOptions

MAX_COVARIATES = 50
_ADVICE = "A covariate is a number. Remove the column, or code each of its levels as 0 or 1."


def read_covariates(path: Path, file: str, known: ImageNames, audit: TrialAudit) -> pd.DataFrame:
    """Indexed by image, with NaN for an empty cell. Rows of other images are left out."""
    data, usual = read_bytes(path, file), TrialOptions()
    audit.sha256[f"{file} (covariates)"] = hashlib.sha256(data).hexdigest()
    sheets = [sheet for sheet in read_sheets(data, path, file, usual) if len(sheet)]
    candidates = roles_in(sheets[0].header, usual).get("image") if len(sheets) == 1 else None
    if not candidates:
        raise InputError(
            f"--control-for: {file!r} must be one table, with a column `image` and a column for "
            "each covariate."
        )
    [sheet], names_at = sheets, min(candidates, key=lambda it: it.tier).column

    def match(cell: str) -> str:
        if len(fits := known.find(path_parts(cell), moved=True)) > 1:
            raise InputError(f"In {file!r}, {cell!r} fits {listing(fits)}. Add its folder.")
        return "".join(fits)

    images = pd.Index(each(match, sheet.column(names_at)), name="image")
    if len(again := images[images.duplicated() & (images != "")].unique()):
        raise InputError(f"{file!r} has several rows for {listing(again)}. Give one per image.")
    # A column without a name is the row number that pandas and R write.
    named = [(at, name) for at, name in enumerate(sheet.header) if name and at != names_at]
    columns = {
        name: cells.numbers(cells.Column(name, sheet.column(at), sheet.place), _ADVICE)
        for at, name in named
    }
    if not 0 < len(columns) == len(named) <= MAX_COVARIATES:
        raise InputError(
            f"{file!r} must have 1 to {MAX_COVARIATES} covariates, each with a name of its own."
        )
    audit.assume(f"Covariates in {file!r}: {listing(columns, MAX_COVARIATES)}.")
    others = (images == "").sum()
    audit.assume(f"{others:,} rows of {file!r} name no stimulus and are left out.", others)
    return pd.DataFrame(columns, images).drop(index="", errors="ignore")
