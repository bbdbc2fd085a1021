import errno
import multiprocessing
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from benchmarks.harness.simulated import SimulatedLayer, SimulatedSource, score_images, write_images
from howdeep.sources import open_source
from howdeep_analysis.readout import solver
from howdeep_analysis.readout.layer_scores import Examples, cross_fit
from howdeep_analysis.report.sentences import notes_on_split
from howdeep_analysis.scoring import fitting, leakage, spool
from howdeep_analysis.scoring.split import LabelledImages
from howdeep_proto.errors import ConflictError, InputError, TooLargeError
from howdeep_proto.images.fingerprints import fingerprint
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings


class Source(SimulatedSource):
    """Records its passes, and lets a test alter what it gives."""

    def __init__(self):
        super().__init__({"weak": SimulatedLayer(0, 50, 1), "strong": SimulatedLayer(1, 80, 9)})
        self.passes, self.seen, self.origin = [], [], {}
        self.alter = lambda batch: batch

    def provenance(self, model, layers=(), size=None):
        return super().provenance(model).model_copy(update=self.origin)

    def trained_on(self, model):
        return self.seen

    def features(self, images, spec):
        self.passes.append((tuple(name.removesuffix("@0") for name in spec.layers), len(images)))
        return map(self.alter, super().features(images, spec))


@pytest.fixture
def source():
    return Source()


@pytest.fixture
def stimuli(tmp_path):
    return write_images(tmp_path / "stimuli", 40, 0)


@pytest.fixture
def score(source, stimuli, tmp_path):
    def run(stimuli=stimuli, training=None, spec=None, progress=silent, **options):
        spec, settings = FeatureSpec(model="net", **spec or {}), Settings(home=tmp_path / "home")
        options = ReadoutOptions(**{"folds": 3, "unit_samples": 1} | options)
        split, scores = score_images(source, spec, stimuli, training, options, settings, progress)
        notes = notes_on_split(split, options.folds) + scores.notes
        return SimpleNamespace(split=split, layers=scores.layers, notes=notes)

    return run


def with_copy(part, original, name="target/copy.png"):
    path = part.images[0].path.parents[1] / name
    Image.open(original.path).convert("L").resize((96, 96)).save(path)
    return LabelledImages([*part.images, ImageFile(name, path)], np.append(part.answers, True))


def all_scores(result):
    return np.array([[layer.readout.scores, layer.readout.shuffled] for layer in result.layers])


def test_a_rerun_fetches_and_decodes_nothing(score, source, monkeypatch):
    first = score()
    weak, strong = (layer.readout.accuracy for layer in first.layers)
    assert weak < 0.8 < strong and not first.notes
    monkeypatch.delattr("howdeep_analysis.scoring.descriptions.decoded")
    np.testing.assert_array_equal(all_scores(score()), all_scores(first))
    score(spec={"layers": "strong"})
    assert source.passes == [(("weak", "strong"), 40)]


def test_no_appearance_is_taken_where_no_family_is_looked_for(score, monkeypatch):
    monkeypatch.delattr(leakage, "appearance")
    assert score(group_pattern="none").layers


def test_whatever_changes_the_scores_misses(score, source, stimuli, tmp_path):
    def score_one_layer(spec=None, **change):
        score(spec={"layers": "strong"} | (spec or {}), **change)

    score_one_layer()
    options = {"classifier": "logistic", "c_grid": "1", "c_rule": "best", "folds": 2}
    options |= {"fold_repeats": 2, "c_folds": 2, "fold_seed": 1, "copies": "exact"}
    options |= {"unit_samples": 2, "group_pattern": "none"}
    assert set(options) == set(ReadoutOptions.model_fields)
    changes = [{name: value} for name, value in options.items()]
    changes += [{"spec": spec} for spec in ({"units": 9}, {"units": 9, "seed": 1}, {"grey": True})]
    changes += [
        {"training": write_images(tmp_path / "train", 20, 1)},
        {"stimuli": replace(stimuli, answers=1 - stimuli.answers)},
        {"stimuli": write_images(tmp_path / "same-names", 40, 2)},
    ]
    for change in changes:
        score_one_layer(**change)
    for field in ("weights_sha256", "precision", "decoder", "engine"):
        source.origin = {field: "other"}
        score_one_layer()
    assert len(source.passes) == 1 + len(changes) + 4


def test_a_cancelled_run_resumes_after_its_last_layer(score, source):
    def cancel(stage, done, total):
        if stage.startswith("Readouts") and done == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score(progress=cancel)
    score()
    assert [layers for layers, _ in source.passes] == [("weak", "strong"), ("strong",)]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"1", b"2")]
)
def test_a_damaged_entry_is_a_miss(score, source, tmp_path, damage):
    score()
    for entry in (tmp_path / "home" / "readouts").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    score()
    score()
    assert source.passes == [(("weak", "strong"), 40)] * 2


def test_a_full_disk_does_not_stop_a_small_analysis(score, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert score().layers[1].readout.accuracy > 0.8


@pytest.mark.parametrize("most_in_memory", [0, 2**20])
def test_the_spool_returns_each_layer_and_leaves_no_file(tmp_path, monkeypatch, most_in_memory):
    monkeypatch.setattr(spool, "MOST_BYTES_IN_MEMORY", most_in_memory)
    layers = {f"l{n}": np.random.default_rng(n).random((n, 10), np.float32).T for n in (3, 7)}
    held = spool.Spool(10, tmp_path)
    held.fill({name: rows[i : i + 4] for name, rows in layers.items()} for i in (0, 4, 8))
    assert not list(tmp_path.iterdir())
    for name, rows in layers.items():
        np.testing.assert_array_equal(held.read(name), rows)
    held.close()


def test_features_that_cannot_fit_the_disk_are_refused_at_once(tmp_path):
    held = spool.Spool(shutil.disk_usage(tmp_path).total, tmp_path)
    with pytest.raises(TooLargeError, match="HOWDEEP_HOME"):
        held.fill([{"layer": np.zeros((1, 100), np.float32)}])


def test_copies_leave_the_training_set(score, source, stimuli, tmp_path):
    training = with_copy(write_images(tmp_path / "train", 60, 1), stimuli.images[2])
    training = LabelledImages(
        [*training.images, stimuli.images[5]], np.append(training.answers, False)
    )
    result = score(training=training)
    same_file = ("other/5.jpg", "other/5.jpg")
    assert result.split.leakage.removed == [("target/copy.png", "target/2.jpg"), same_file]
    assert "target/copy.png" in result.notes[0] and source.passes[0][1] == 100
    assert result.layers[1].readout.accuracy > 0.8 and len(result.layers[1].readout.Cs) == 1
    assert score(training=training, copies="exact").split.leakage.removed == [same_file]


def test_copies_among_the_stimuli_are_listed(score, stimuli):
    result = score(with_copy(stimuli, stimuli.images[2]))
    assert result.split.leakage.sharing_a_fold == [["target/2.jpg", "target/copy.png"]]


def test_training_on_the_stimuli_themselves_is_refused(score, stimuli):
    with pytest.raises(InputError, match="40 copies of stimuli were left out"):
        score(training=stimuli)


def test_a_model_that_has_seen_a_stimulus_is_refused(score, source, stimuli):
    score()
    source.seen = [fingerprint(Image.open(stimuli.images[3].path).resize((64, 64)))]
    with pytest.raises(InputError, match=r"fine-tuned on 1 .*other/3\.jpg"):
        score()


@pytest.mark.parametrize("targets", [0, 3])
def test_too_small_a_class_is_refused(score, source, stimuli, targets):
    with pytest.raises(InputError, match=f"{targets} different targets"):
        score(replace(stimuli, answers=np.arange(40) < targets))
    assert not source.passes


@pytest.mark.parametrize("folds", [2, 10])
def test_the_smallest_class_allowed_works_and_is_noted(score, stimuli, folds):
    result = score(replace(stimuli, answers=np.arange(40) < 4), folds=folds)
    assert np.isfinite(all_scores(result)).all() and "10% of the images" in result.notes[-1]
    assert len(result.layers[0].readout.Cs) == min(folds, 4)


def test_samples_of_units_share_the_pass_and_whole_layers_are_fetched_once(score, source):
    weak, strong = score(spec={"units": 50}, unit_samples=2).layers
    assert source.passes == [(("weak", "strong", "strong@2654435761"), 40)]
    assert (weak.is_sampled, strong.is_sampled) == (False, True)
    assert len(strong.replicates.readouts) == len(weak.replicates.readouts) == 2
    again = score(spec={"units": 50}, unit_samples=2).layers[1].replicates
    np.testing.assert_array_equal(again.contrasts().scores, strong.replicates.contrasts().scores)


def test_a_dead_layer_and_no_convergence_are_noted(score, source, monkeypatch):
    monkeypatch.setattr(solver, "MAX_STEPS", 2)
    source.alter = lambda batch: replace(
        batch, features=batch.features | {"weak@0": np.ones((40, 5))}
    )
    dead, unconverged = score().notes
    assert "No unit varies" in dead and dead.endswith("net, 'weak'.")
    assert "did not converge" in unconverged and unconverged.endswith("net, 'strong'.")


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda batch: {"digests": batch.digests[::-1]}, ConflictError),
        (
            lambda batch: {
                "provenance": batch.provenance.model_copy(update={"weights_sha256": "new"})
            },
            ConflictError,
        ),
        (lambda batch: {"features": {"weak@0": np.full((40, 5), np.inf)}}, InputError),
    ],
)
def test_features_that_are_not_the_ones_asked_for_are_refused(score, source, change, error):
    source.alter = lambda batch: replace(batch, **change(batch))
    with pytest.raises(error):
        score()


def test_scoring_imports_no_heavy_library():
    code = "import sys, howdeep_analysis.scoring.model_scores; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in modules and not {"torch", "sklearn", "scipy"} & set(modules)


def test_with_a_training_set_fewer_stimuli_refit_nothing(score, source, stimuli, tmp_path):
    training = write_images(tmp_path / "train", 40, seed=7)
    whole = score(training=training)
    source.features = None  # Any fetch would fail.
    fewer = score(
        stimuli=LabelledImages(stimuli.images[3:], stimuli.answers[3:]), training=training
    )
    for part, full in zip(fewer.layers, whole.layers, strict=True):
        assert np.array_equal(part.readout.scores, full.readout.scores[3:])


def test_a_faint_layer_is_read_as_well_as_a_strong_one():
    is_target = np.arange(120) % 2 == 0
    features = SimulatedLayer(seed=0, units=300).features(is_target)
    strong, faint = (
        cross_fit(
            Examples(features * scale, is_target, np.arange(120)),
            ReadoutOptions(),
            np.random.RandomState(0),
        )
        for scale in (1, 2**-20)
    )
    np.testing.assert_allclose(faint.scores, strong.scores, atol=1e-3)


def test_adding_a_layer_that_another_engine_would_serve(stimuli, tmp_path):
    def scores(home, *requests):
        settings, options = Settings(home=tmp_path / home), ReadoutOptions(folds=2)
        with open_source() as source:
            for layers in requests:
                spec = FeatureSpec(model="untrained:test_resnet", layers=layers, units=50)
                _, result = score_images(source, spec, stimuli, None, options, settings)
        return all_scores(result)

    both = "layer1.0.bn1,layer2.0"
    np.testing.assert_array_equal(scores("a", "layer1.0.bn1", both), scores("b", both))


def test_a_note_or_another_name_is_no_other_number(score, source):
    score()
    source.origin = {"note": "why", "model": "alias"}
    score()
    assert len(source.passes) == 1


@pytest.fixture
def in_processes(monkeypatch):
    """Both layers together exceed the size, and neither does alone."""
    monkeypatch.setattr(fitting, "CORES", 2)
    monkeypatch.setattr(fitting, "SIDE_BY_SIDE_VALUES", 40 * 60)


def test_processes_give_the_same_readouts(source, score, tmp_path, request, monkeypatch):
    asked = {"spec": {"units": 60}, "unit_samples": 2}  # One layer is sampled, and one is whole.
    expected = score(**asked).layers
    shutil.rmtree(tmp_path / "home")
    source.layers = Source().layers
    request.getfixturevalue("in_processes")
    monkeypatch.delattr(fitting, "fit_replicates")  # Only another process still has it.
    for one, other in zip(expected, score(**asked).layers, strict=True):
        assert np.array_equal(one.readout.margins, other.readout.margins)
        assert np.array_equal(one.replicates.half_margins, other.replicates.half_margins)


def test_cancelling_ends_the_processes(score, in_processes):
    earlier, started = set(multiprocessing.active_children()), set()

    def cancel(stage, done, total):
        started.update(set(multiprocessing.active_children()) - earlier)
        if started:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        score(spec={"units": 60}, progress=cancel, fold_repeats=100)
    assert len(started) == 2
    assert not any(process.is_alive() for process in started)
