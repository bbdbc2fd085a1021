"""What users do, at a usual size and at ten times that, on simulated inputs.

    python -m benchmarks.commands [ROW ...]

No real network runs, so that it hides nothing else. A command starts cold, in a new process with an
empty cache. Python's calls are timed after their imports.
"""

import argparse
import io
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
import numpy as np
from matplotlib.figure import Figure

import howdeep
from benchmarks.harness.workload import Workload

Prepare = Callable[[Workload], Callable[[], object]]
"""Makes the inputs, and returns what is to be timed."""


class Row(NamedTuple):
    what: str
    prepare: Prepare


def command(line: str) -> Prepare:
    """In `line`, `it` is the workload."""
    return lambda it: partial(it.run, line.format(it=it))


def fit_readouts(it: Workload) -> Callable[[], object]:
    os.environ["HOWDEEP_HOME"] = str(it.fitted)
    return partial(howdeep.analyze, it.features, it.trials)


def question(it: Workload, features: Path | None = None, **options: object) -> Callable[[], object]:
    """An analysis of features whose readouts are stored."""
    fit = fit_readouts(it)
    if not it.fitted.exists():
        fit()
    return partial(howdeep.analyze, features or it.features, it.trials, **options)


def feature_file(ending: str) -> Prepare:
    return lambda it: question(it, it.feature_file(ending))


def dialect(program: str) -> Prepare:
    return lambda it: partial(it.run, f"behavior {it.saved_by(program)}")


def resume(it: Workload) -> Callable[[], object]:
    return partial(it.run, it.interrupted_extraction())


def arrays(it: Workload) -> Callable[[], object]:
    images = np.random.default_rng(it.scale).integers(0, 256, (it.count, 256, 256, 3), np.uint8)
    return partial(howdeep.extract, list(images), "pixels")


def wrapped(it: Workload) -> Callable[[], object]:
    from torch import nn
    from torchvision.transforms.functional import to_tensor

    module = nn.Sequential(nn.Conv2d(3, 16, 8, stride=8), nn.Conv2d(16, 32, 2, stride=2))
    return partial(howdeep.extract, it.images, howdeep.wrap(module, ["0", "1"], to_tensor))


def plot(it: Workload) -> Callable[[], object]:
    def draw(folder: Path) -> None:
        analysis = howdeep.read_analysis(folder)
        for name in ("agreement", "layers"):
            analysis.plot(name, (figure := Figure()).add_subplot())
            figure.savefig(io.BytesIO(), format="pdf")

    return partial(draw, it.analysis)


def jobs_pages(it: Workload) -> Callable[[], object]:
    def browse(server: str, job: str) -> None:
        with httpx.Client(base_url=server, headers={"Accept": "text/html"}, trust_env=False) as web:
            for page in ("/", f"/jobs/{job}", f"/jobs/{job}/report"):
                web.get(page).raise_for_status()

    return partial(browse, it.server, it.finished_jobs()[0])


_PIXELS = "--model pixels --out {it.new}"
_IMAGES = "{it.images} {it.trials}"
_PROGRAMS = "jatos pavlovia trialdata opensesame gorilla inquisit eprime labjs bids"
ROWS = {
    "stimuli": Row(
        "`stimuli`", command("stimuli {it.images} --set-size 100 --sets {it.scale} --out {it.new}")
    ),
    "preview": Row("`preview`", command("preview {it.images} --out {it.new}")),
    "extract": Row("`extract` of pixels", command(f"extract {{it.images}} {_PIXELS}.h5")),
    "resume": Row("the same, resumed near its end", resume),
    "gabor": Row("of `gabor`", command("extract {it.images} --model gabor --out {it.new}.mat")),
    "arrays": Row("`howdeep.extract` of arrays", arrays),
    "wrap": Row("the same of files, with a small module in `howdeep.wrap`", wrapped),
    "analyze": Row(
        "`analyze` of pixels: four readouts, report",
        command(f"analyze {_IMAGES} {_PIXELS}"),
    ),
    "families": Row(
        "the same of 256 units, with families to find",
        command(f"analyze {{it.families}} {{it.family_trials}} --units 256 {_PIXELS}"),
    ),
    "server": Row(
        "the same of 256 units, with `--server`",
        command(f"analyze {_IMAGES} --units 256 --server {{it.server}} {_PIXELS}"),
    ),
    "pages": Row("the service's pages, with 10 or 100 jobs", jobs_pages),
    "features": Row("`howdeep.analyze` of `Features`, 8 layers of 256 units", fit_readouts),
    "npz": Row("the same from an .npz file, readouts stored", feature_file(".npz")),
    "h5": Row("from an .h5 file", feature_file(".h5")),
    "mat": Row("from a .mat file", feature_file(".mat")),
    "measure": Row("with `--measure rt`", partial(question, measure="rt")),
    "control-for": Row(
        "with `--control-for` a table", lambda it: question(it, control_for=it.covariates)
    ),
    "by-condition": Row("with `--by condition`", partial(question, by="condition")),
    "by-rt": Row("with `--by rt`", partial(question, by="rt")),
    "by-participant": Row("with `--by participant`", partial(question, by="participant")),
    "classes": Row(
        "`analyze` of 10 classes at 2 layers, with confusions and I2n",
        command("analyze {it.many_classes} --out {it.new}"),
    ),
    "report": Row("`report`, with the gallery", command("report {it.analysis}")),
    "plot": Row("`analysis.plot` of two figures, to PDF", plot),
    "simulate": Row(
        "`simulate`",
        command(f"simulate {{it.images}} --layer pixels --participants 30 {_PIXELS}.csv"),
    ),
    "power": Row(
        "`power` of a tiny network: 100 studies of 30 or 300 participants",
        command(
            "power {it.usual_images} --model untrained:test_resnet --size 32 --layer layer3.0 "
            "--participants {it.crowd_size}"
        ),
    ),
    **{
        program: Row("`behavior` of 30 or 300 participants", dialect(program))
        for program in _PROGRAMS.split()
    },
    "status": Row("`experiment status` of as many", command("experiment status {it.experiment}")),
    "export": Row(
        "`experiment export`", command("experiment export {it.experiment} --out {it.new}.csv")
    ),
}


def seconds(row: Row, workload: Workload) -> float:
    os.environ["HOWDEEP_HOME"] = str(workload.new)
    work = row.prepare(workload)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    wanted = set(parser.parse_args().rows or ROWS)
    if unknown := wanted - set(ROWS):
        parser.error(f"no row is called {min(unknown)!r}; --help lists them")
    with (
        TemporaryDirectory() as folder,
        Workload(Path(folder), scale=1) as usual,
        Workload(Path(folder), scale=10) as tenfold,
    ):
        print(f"| Row | Seconds of | {usual.count} images | {tenfold.count:,} |\n|---|---|---|---|")
        for name in (name for name in ROWS if name in wanted):
            small, large = (seconds(ROWS[name], workload) for workload in (usual, tenfold))
            print(f"| {name} | {ROWS[name].what} | {small:.2f} | {large:.2f} |", flush=True)


if __name__ == "__main__":
    main()
