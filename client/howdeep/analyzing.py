"""`howdeep.analyze`: images and trials in, agreement per layer out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import pandas as pd

from howdeep.analysis import Analysis, read_analysis
from howdeep.remote.jobs import analyze_on_server
from howdeep.sources import open_models, require_full_install, split_models
from howdeep.wrapping import WrappedModel
from howdeep_proto.errors import InputError
from howdeep_proto.feature_files.features import Features
from howdeep_proto.feature_files.layout import FORMATS
from howdeep_proto.files.scratch import scratch_folder
from howdeep_proto.images.folders import ImageFile, TrialFiles, trial_files
from howdeep_proto.images.in_memory import gather_images
from howdeep_proto.options.analysis import AnalysisOptions, is_table
from howdeep_proto.progress import Progress, log, silent
from howdeep_proto.settings import Settings

Images = str | PathLike[str] | Features | Mapping[str, Any]
Control = str | PathLike[str] | pd.DataFrame


def analyze(
    images: Images,
    trials: str | Path | Sequence[str | Path] | pd.DataFrame,
    *,
    train: Images | None = None,
    model: str | WrappedModel | Sequence[str | WrappedModel] = "vgg16",
    layers: str | Sequence[str] = (),
    control_for: Control | Sequence[Control] = (),
    out: str | Path | None = None,
    extractor: str | None = None,
    server: str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> Analysis:
    """Does what `howdeep analyze` does; every flag is a keyword, as in `min_rt=150`.

    `images` and `train` are folders, feature files, `Features`, or dicts of images by name.
    Without `out` no figure is drawn and no folder is kept.
    """
    names, wrapped = split_models(model)
    controls, tables = _named_controls(control_for)
    chosen = AnalysisOptions.checked(model=names, layers=layers, control_for=controls, **options)
    paths: Sequence[Any] = trials if isinstance(trials, list | tuple) and trials else [trials]
    if isinstance(trials, pd.DataFrame):
        paths = []
    if not all(isinstance(path, str | Path) for path in paths):
        raise InputError("Give the images, then the trials as paths or a data frame.")
    if out is not None:
        out = Path(out).expanduser()
        _check_apart(
            out,
            [it for it in (images, *paths, train, *tables.values()) if isinstance(it, str | Path)],
        )
    if server and extractor:
        raise InputError("A server uses its own extractor. Give --server or --extractor, not both.")
    if server and wrapped:
        raise InputError(
            "A module in memory can't go to a server. Send what howdeep.extract gives for it."
        )
    if not server:
        require_full_install(", or name a running analysis service with --server URL")
    with scratch_folder(Path(gettempdir()), private=True) as scratch:
        stimuli, training = _opened(images), None if train is None else _opened(train)
        if training is not None and isinstance(stimuli, list) != isinstance(training, list):
            raise InputError("Give the stimuli and --train both as images, or both as features.")
        if isinstance(trials, pd.DataFrame):
            files = TrialFiles({"<data frame>": _as_file(trials, Path(scratch, "table"))}, [])
        else:
            files = trial_files(*map(Path, paths))
        covariates = {
            name: _as_file(table, Path(scratch, f"covariates-{number}"))
            for number, (name, table) in enumerate(tables.items())
        }
        files = files._replace(covariates=covariates)
        folder = out or Path(scratch, "analysis")
        draw = out is not None
        if server:
            sent = _sendable(stimuli, Path(scratch, "features.npz"))
            sent_too = None if training is None else _sendable(training, Path(scratch, "train.npz"))
            analyze_on_server(server, sent, sent_too, files, chosen, progress, folder, draw)
        else:
            from howdeep_analysis.given_features import ArraySource
            from howdeep_analysis.pipeline import run_analysis

            rest = Settings(), progress, log.info, folder, draw
            if isinstance(stimuli, list):
                assert training is None or isinstance(training, list)
                with open_models(wrapped, chosen, extractor) as source:
                    run_analysis(stimuli, training, files, chosen, source, *rest)
            else:
                assert not isinstance(training, list)
                given = ArraySource(
                    _loaded(stimuli), _loaded(training) if training else None, chosen
                )
                run_analysis(given.stimuli, given.training, files, given.options, given, *rest)
        return replace(read_analysis(folder), folder=out)


def _named_controls(given: object) -> tuple[list[Any], dict[str, Path | pd.DataFrame]]:
    """The values of --control-for, with each table by its name alone; and those tables."""
    controls: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    tables: dict[str, Path | pd.DataFrame] = {}
    for position, control in enumerate(controls):
        table: Path | pd.DataFrame
        if isinstance(control, pd.DataFrame):
            name, table = f"data frame {position + 1}.csv", control
        elif isinstance(control, PathLike) or (isinstance(control, str) and is_table(control)):
            table = Path(control).expanduser()
            name = table.name
            if not (table.is_file() and is_table(name)):
                raise InputError(
                    f"--control-for: there is no table {str(table)!r}. Name a CSV file."
                )
        else:
            continue
        if name in tables:
            raise InputError(f"--control-for: two tables are called {name!r}. Rename one.")
        controls[position], tables[name] = name, table
    return controls, tables


def _as_file(table: Path | pd.DataFrame, scratch: Path) -> Path:
    if isinstance(table, Path):
        return table
    table.to_csv(scratch, index=any(table.index.names))
    return scratch


def _opened(given: object) -> list[ImageFile] | Features | Path:
    """A feature file stays a path, as a server reads it for itself."""
    if isinstance(given, Features):
        return given
    path = Path(given).expanduser() if isinstance(given, str | PathLike) else None
    if path and path.is_file() and path.suffix.lower() in FORMATS:
        return path
    if not isinstance(given, str | PathLike | Mapping) or not given:
        raise InputError(
            "Give images as a folder, a feature file, howdeep.Features, or a dict by name such as "
            "{'animal/cat': array}: trials find their images by name."
        )
    return sorted(gather_images(given), key=lambda image: image.name)


def _loaded(features: Features | Path) -> Features:
    return Features.load(features, features.name) if isinstance(features, Path) else features


def _sendable(given: list[ImageFile] | Features | Path, scratch: Path) -> list[ImageFile] | Path:
    if not isinstance(given, Features):
        return given
    given.save(scratch)
    return scratch


def _check_apart(out: Path, inputs: Sequence[str | Path]) -> None:
    for path in inputs:
        if out.resolve().is_relative_to(Path(path).expanduser().resolve()):
            raise InputError(
                f"{str(out)!r} is or lies in the input {str(path)!r}. Write to a folder elsewhere."
            )
