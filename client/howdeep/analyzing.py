"""`howdeep.analyze`: images and trials in, agreement per layer out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from howdeep.analysis import Analysis, read_analysis
from howdeep.remote.jobs import analyze_on_server
from howdeep.sources import open_source, require_full_install
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import TrialFiles, scan_folder, trial_files
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.progress import Progress, silent
from howdeep_proto.settings import Settings

log = logging.getLogger("howdeep")


def analyze(
    images: str | Path,
    trials: str | Path | Sequence[str | Path] | pd.DataFrame,
    *,
    train: str | Path | None = None,
    model: str | Sequence[str] = "vgg16",
    layers: str | Sequence[str] = (),
    out: str | Path | None = None,
    extractor: str | None = None,
    server: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Analysis:
    """Does what `howdeep analyze` does; every flag is a keyword, as in `min_rt=150`.

    Without `out` no figure is drawn and no folder is kept.
    """
    chosen = AnalysisOptions.checked(model=model, layers=layers, **options)
    paths: Sequence[Any] = trials if isinstance(trials, list | tuple) and trials else [trials]
    if isinstance(trials, pd.DataFrame):
        paths = []
    if not all(isinstance(path, str | Path) for path in (images, *paths)):
        raise InputError("Give the images' folder, then the trials as paths or a data frame.")
    if out is not None:
        out = Path(out).expanduser()
        _check_apart(out, [images, *paths, *filter(None, [train])])
    if server and extractor:
        raise InputError("A server uses its own extractor. Give --server or --extractor, not both.")
    if not server:
        require_full_install(", or name a running analysis service with --server URL")
    with TemporaryDirectory() as scratch:
        stimuli = scan_folder(Path(images)).images
        training = None if train is None else scan_folder(Path(train)).images
        if isinstance(trials, pd.DataFrame):
            files = TrialFiles({"<data frame>": Path(scratch, "table")}, [])
            trials.to_csv(Path(scratch, "table"), index=any(trials.index.names))
        else:
            files = trial_files(*map(Path, paths))
        folder = out or Path(scratch, "analysis")
        work, draw = (stimuli, training, files, chosen), out is not None
        if server:
            analyze_on_server(server, *work, progress, folder, draw)
        else:
            from howdeep_analysis.pipeline import run_analysis

            with open_source(extractor) as source:
                run_analysis(*work, source, Settings(), progress, log.info, folder, draw)
        return replace(read_analysis(folder), folder=out)


def _check_apart(out: Path, inputs: Sequence[str | Path]) -> None:
    for path in inputs:
        if out.resolve().is_relative_to(Path(path).expanduser().resolve()):
            raise InputError(
                f"{str(out)!r} is or lies in the input {str(path)!r}. Write to a folder elsewhere."
            )
