"""The simulated inputs of `benchmarks.commands`. Each is made when it is first asked for."""

import hashlib
import secrets
import shutil
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.harness.photos import write_distinct_photos
from benchmarks.harness.processes import howdeep, service
from benchmarks.harness.trial_files import SAMPLES, Trial
from howdeep import Features
from howdeep.remote.jobs import open_server
from howdeep_experiment.session.exchange import Joining, Result
from howdeep_experiment.session.study import Study
from howdeep_experiment.session.wording import read_texts
from howdeep_proto.contract.jobs import Submission
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.options.experiment import PageOptions, TaskOptions
from howdeep_proto.progress import silent

IMAGES, PARTICIPANTS, LAYERS, UNITS, CLASSES = 300, 30, 8, 256, 10


class Workload(ExitStack):
    """`scale` multiplies the images or, in a crowd, the participants."""

    def __init__(self, folder: Path, scale: int) -> None:
        super().__init__()
        self.folder, self.scale, self.count = folder, scale, IMAGES * scale
        self.fitted = folder / f"fitted-{scale}"
        """A home for howdeep, for the rows that share the readouts of `features`."""
        self.crowd_size = PARTICIPANTS * scale
        self.names = [f"{('animal', 'object')[it % 2]}/{it:06d}.jpg" for it in range(self.count)]

    @property
    def new(self) -> Path:
        """A path that is not in use."""
        return self.folder / f"new-{secrets.token_hex(4)}"

    def run(self, line: str, check: bool = True) -> str:
        """With an empty cache. Returns the command's messages."""
        env = {"HOWDEEP_HOME": str(self.new)}
        return howdeep(*line.split(), env=env, check=check).stderr

    @cached_property
    def images(self) -> Path:
        write_distinct_photos(folder := self.new, self.count, seed=self.scale)
        return folder

    @cached_property
    def usual_images(self) -> Path:
        """What a crowd sees."""
        write_distinct_photos(folder := self.new, IMAGES, seed=1)
        return folder

    @cached_property
    def families(self) -> Path:
        """Five views of each source, which howdeep has to find by names and looks."""
        folder = self.new
        for number, name in enumerate(self.names[: self.count // 5]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with Image.open(self.images / name) as source:
                for view in range(5):
                    path = (folder / name).with_stem(f"source{number}_view{view}")
                    source.rotate(2 * view).save(path)
        return folder

    @cached_property
    def family_trials(self) -> Path:
        files = sorted(self.families.glob("*/*"))
        return self._saved(self._trials([f"{it.parent.name}/{it.name}" for it in files]))

    @cached_property
    def trials(self) -> Path:
        return self._saved(self._trials(self.names))

    @cached_property
    def covariates(self) -> Path:
        sizes = np.random.default_rng(0).normal(size=self.count)
        return self._saved(pd.DataFrame({"image": self.names, "size": sizes}))

    @cached_property
    def features(self) -> Features:
        return self._features(self.names, np.arange(self.count) % 2)

    def feature_file(self, ending: str) -> Path:
        self.features.save(path := self.new.with_suffix(ending))
        return path

    @cached_property
    def many_classes(self) -> str:
        """A feature file and its trials, as a command takes them."""
        classes = np.arange(self.count) % CLASSES
        names = [f"class{own}/{number:06d}.jpg" for number, own in enumerate(classes)]
        self._features(names, classes, layers=2).save(path := self.new.with_suffix(".npz"))
        table = self._trials(names)
        true = np.tile(classes, PARTICIPANTS)
        wrong = true + np.random.default_rng(0).integers(1, CLASSES, len(table))
        answers = np.where(table.pop("correct"), true, wrong % CLASSES)
        return f"{path} {self._saved(table.assign(response=[f'class{it}' for it in answers]))}"

    @cached_property
    def server(self) -> str:
        return self.enter_context(service("analysis", HOWDEEP_HOME=self.new)).url

    @cached_property
    def analysis(self) -> Path:
        """A finished folder with a gallery."""
        line = f"analyze {self.images} {self.trials} --model pixels --units 256 --unit-samples 1"
        self.run(f"{line} --out {(folder := self.new)}")
        return folder

    def finished_jobs(self) -> list[str]:
        """Ten on `server`, or more. All but the first are copies, which take little time."""
        images = {it.name: it for it in scan_folder(self.images).images}
        trials = self.trials.read_bytes()
        digest = hashlib.sha256(trials).hexdigest()
        files = {it.sha256: it.read for it in images.values()} | {digest: lambda: trials}
        submission = Submission(
            images={name: it.sha256 for name, it in images.items()},
            trials={self.trials.name: digest},
            options=AnalysisOptions(model=("pixels",), units=256),
        )
        jobs = []
        with open_server(self.server) as server:
            for _ in range(10 * self.scale):
                jobs.append(server.submit(submission, files, silent).id)
                server.follow(jobs[-1], silent)
        return jobs

    def saved_by(self, program: str) -> Path:
        """The trials of a crowd, as an experiment program saves them."""
        folder = self.new
        for name, content in SAMPLES[program].save(self._crowd, lambda row: row).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
        return folder

    @cached_property
    def _crowd(self) -> dict[str, list[Trial]]:
        random = Random(0)

        def trial(number: int) -> Trial:
            label = ("animal", "other")[number % 2]
            key = "fj"[(number + (random.random() < 0.2)) % 2]
            return Trial(f"{number}.jpg", label, key, random.randrange(250, 900), practice=False)

        return {
            f"{person:03}": [*map(trial, random.sample(range(IMAGES), IMAGES))]
            for person in range(1, self.crowd_size + 1)
        }

    @cached_property
    def experiment(self) -> Path:
        """The file of a study that a crowd has finished."""
        stimuli = self.new
        self.run(f"stimuli {self.usual_images} --set-size {IMAGES} --practice 0 --out {stimuli}")
        (consent := self.new).write_text("A simulated study.")
        texts = read_texts(consent, None, None)
        study = Study(path := self.new, stimuli, TaskOptions(), PageOptions(), texts)
        results = [
            Result(number=it, outcome="answered", key="s", rt_ms=400, exposure_ms=50, frame_ms=10)
            for it in range(1, IMAGES + 1)
        ]
        for person in map(str, range(self.crowd_size)):
            study.join(Joining(participant=person, edition=study.welcome.edition), token=person)
            study.record(person, results)
        return path

    def interrupted_extraction(self) -> str:
        """The command that goes on after a damaged last image, which has been mended since."""
        shutil.copytree(self.images, images := self.new)
        line = f"extract {images} --model pixels --out {self.new}.h5"
        last = max(images.glob("*/*"))
        whole = last.read_bytes()
        last.write_bytes(whole[: len(whole) // 2])
        assert "A rerun goes on" in self.run(line, check=False)
        last.write_bytes(whole)
        return line

    def _ease(self) -> np.ndarray:
        """Of each image, for the features and the people alike."""
        return np.random.default_rng(1).normal(1, 0.6, self.count)

    def _features(self, names: list[str], classes: np.ndarray, layers: int = LAYERS) -> Features:
        random, arrays = np.random.default_rng(2), {}
        for number, strength in enumerate(np.linspace(0.1, 0.3, layers)):
            signal = random.normal(0, strength, (CLASSES, UNITS))[classes] * self._ease()[:, None]
            arrays[f"layer{number}"] = np.float32(signal + random.normal(size=signal.shape))
        return Features(names, arrays)

    def _trials(self, names: list[str]) -> pd.DataFrame:
        random, size = np.random.default_rng(3), PARTICIPANTS * len(names)
        ease = np.tile(self._ease(), PARTICIPANTS)
        people = np.repeat(np.arange(PARTICIPANTS), len(names))
        return pd.DataFrame(
            {
                "participant": [f"simulated{person}" for person in people],
                "condition": np.where(people % 2, "fast", "slow"),
                "image": names * PARTICIPANTS,
                "correct": ease + random.normal(size=size) > 0,
                "rt_ms": (500 * random.lognormal(-0.1 * ease, 0.2)).round(),
            }
        )

    def _saved(self, table: pd.DataFrame) -> Path:
        table.to_csv(path := self.new.with_suffix(".csv"), index=False)
        return path
