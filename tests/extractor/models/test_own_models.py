import argparse
import json
import os
import shutil
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import howdeep
from benchmarks.harness.processes import howdeep as command
from howdeep.sources import open_source
from howdeep_extractor.finetune import training
from howdeep_extractor.finetune.finetuning import finetune, validation_split
from howdeep_extractor.models import own_models
from howdeep_extractor.models.importing import add_model
from howdeep_proto.errors import ConflictError, InputError, OutOfMemoryError
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.options.finetune import FinetuneOptions
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings
from howdeep_proto.task import DISTRACTOR, TARGET
from tests.extractor.pictures import picture, relative_error, write_pictures

TINY = "test_resnet"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOWDEEP_ENGINE", "torch")
    return tmp_path / "home"


def tiny(seed, **options):
    torch.manual_seed(seed)
    return timm.create_model(TINY, **options).eval()


@pytest.mark.parametrize("classes", [0, 2, 1000])
@pytest.mark.parametrize("saved_as", ["safetensors", "bfloat16", "checkpoint"])
def test_own_weights_give_their_own_numbers(saved_as, classes, home, tmp_path):
    model = tiny(1, num_classes=classes).bfloat16().float()
    state, file = model.state_dict(), tmp_path / "weights.safetensors"
    if saved_as == "checkpoint":
        file = tmp_path / "weights.pth"
        torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}}, file)
    else:
        save_file(
            {k: v.bfloat16() for k, v in state.items()} if saved_as == "bfloat16" else state, file
        )
    add_model("mine", file, TINY, home)
    images = write_pictures(tmp_path / "images", ["a.png"], size=(160, 160))
    transform = timm.data.create_transform(
        **timm.data.resolve_model_data_config(model) | {"crop_pct": 1}
    )
    expected = model.forward_features(transform(picture(0, (160, 160)))[None]).mean((2, 3))
    found = howdeep.extract(images, "mine", "global_pool")["global_pool"]
    assert relative_error(found, expected.detach().numpy()) < 1e-4


@pytest.mark.parametrize(
    ("wrapper", "renamed"),
    [
        ("model_state_dict", lambda key: key),
        ("state_dict", lambda key: f"model.backbone.{key}"),
        ("model", lambda key: f"module._orig_mod.{key}"),
        ("net", lambda key: key.replace("layer1.", "layer1.module.")),
    ],
)
def test_the_usual_checkpoints_load(wrapper, renamed, home, tmp_path):
    state = tiny(1).state_dict()
    extras = {"args": argparse.Namespace(lr=0.1), "optimizer_state_dict": {"state": {}}}
    torch.save({wrapper: {renamed(k): v for k, v in state.items()}} | extras, tmp_path / "w.pt")
    add_model("mine", tmp_path / "w.pt", TINY, home)
    stored = load_file(own_models.weights_path("mine", home))
    assert stored.keys() == state.keys() and all(torch.equal(stored[k], state[k]) for k in state)


def test_new_weights_under_an_old_name_are_not_served_stale(home, tmp_path):
    images = scan_folder(write_pictures(tmp_path / "images", ["a.png"])).images
    rows = []
    with open_source() as source:
        for seed in (1, 2):
            save_file(tiny(seed).state_dict(), tmp_path / "w.safetensors")
            add_model("mine", tmp_path / "w.safetensors", TINY, home)
            [batch] = source.features(images, FeatureSpec(model="mine", layers="act1"))
            rows.append(batch.features["act1"])
            own_models.remove("mine", home)
    assert relative_error(*rows) > 0.1


def test_the_same_weights_in_another_architecture_have_another_identity(home, tmp_path):
    save_file(timm.create_model("efficientnet_lite0").state_dict(), tmp_path / "w.safetensors")
    found = []
    for like in ("efficientnet_lite0", "tf_efficientnet_lite0"):
        add_model("mine", tmp_path / "w.safetensors", like, home)
        with open_source() as source:
            found.append(source.provenance("mine"))
        own_models.remove("mine", home)
    assert found[0].weights_sha256 == found[1].weights_sha256
    assert found[0].identity != found[1].identity


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_bad_weights_and_names_are_refused(home, tmp_path):
    torch.save({"weight": Trap(tmp_path / "ran")}, tmp_path / "code.pt")
    state = tiny(0).state_dict()
    save_file(state, tmp_path / "good.safetensors")
    save_file(state | {"bn1.bias": state["bn1.bias"] / 0}, tmp_path / "nan.safetensors")
    for name, file, like, message in [
        ("mine", "code.pt", TINY, "plain state dict"),
        ("mine", "nan.safetensors", TINY, "not finite"),
        ("mine", "good.safetensors", "resnet18", "do not fit"),
        ("mine", "good.safetensors", "vgg16", "lack 'features.0.weight'"),
        ("mine", "good.safetensors", "pixels", "has no weights"),
        ("../mine", "good.safetensors", TINY, "can't name a model"),
        ("vgg16", "good.safetensors", TINY, "published model"),
    ]:
        with pytest.raises((InputError, ConflictError), match=message):
            add_model(name, tmp_path / file, like, home)
    assert not (tmp_path / "ran").exists() and own_models.names(home) == []


def test_format_1_opens_and_a_newer_one_is_refused(home, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("model-format-1"), home / "models" / "old")
    # The weights are plain safetensors under the architecture's keys, too large to keep here.
    save_file(tiny(0, num_classes=2).state_dict(), folder / "weights.safetensors")
    images = write_pictures(tmp_path / "images", ["a.png"])
    assert howdeep.extract(images, "old", "fc")["fc"].shape == (1, 2)
    assert len(own_models.trained_on("old", home)) == 4
    (folder / "model.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ConflictError, match="newer howdeep"):
        howdeep.extract(images, "old")


@pytest.fixture
def two_classes(tmp_path):
    """Animals are the reddish ones."""
    for seed in range(24):
        label, tint = ("animal", "red") if seed < 8 else ("other", "blue")
        (tmp_path / "train" / label).mkdir(parents=True, exist_ok=True)
        image = picture(seed)
        image.paste(tint, mask=image.convert("L").point(lambda _: 100))
        image.save(tmp_path / "train" / label / f"{seed}.png")
    return tmp_path / "train"


def test_finetuning_learns_freezes_and_resumes(two_classes, home, monkeypatch):
    images, settings = scan_folder(two_classes).images, Settings()
    options = FinetuneOptions(
        model=f"untrained:{TINY}", freeze="layer2.0", epochs=4, learning_rate=3e-4, batch_size=4
    )
    history = finetune(images, "whole", options, settings, silent)
    assert history[-1].validation_loss < history[0].validation_loss
    assert history[-1].validation_accuracy == 1

    validations = []

    def interrupt(stage, done, total):
        validations.extend([stage] * (stage == "Validation" and done == total))
        if len(validations) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune(images, "resumed", options, settings, interrupt)
    assert own_models.names(home) == ["whole"]
    stages, abandoned = [], home / "training" / "abandoned" / "run.pt"
    abandoned.parent.mkdir()
    abandoned.write_bytes(b"newer than the one to resume")
    os.utime(abandoned.parent, (time.time() - 30,) * 2)
    for own in [*home.glob("training/resumed/*"), home / "training" / "resumed"]:
        os.utime(own, (time.time() - 60,) * 2)
    monkeypatch.setattr("howdeep_extractor.finetune.finetuning.MAX_CHECKPOINT_BYTES", 1)
    resumed = finetune(images, "resumed", options, settings, lambda *step: stages.append(step))
    assert resumed == history and not abandoned.exists()
    assert sum(stage == "Validation" and done == total for stage, done, total in stages) == 2

    before, after, again = (
        howdeep.extract(two_classes, m) for m in (options.model, "whole", "resumed")
    )
    assert np.array_equal(after["layer2.0"], before["layer2.0"])
    assert not np.allclose(after["layer3.0"], before["layer3.0"])
    assert np.array_equal(after["global_pool"], again["global_pool"])


def test_a_batch_that_does_not_fit_gives_the_same_training_in_parts(two_classes, home, monkeypatch):
    images, fetch = scan_folder(two_classes).images, training.Examples.__getitem__
    options = FinetuneOptions(model=f"untrained:{TINY}", freeze="layer2.0", epochs=2, batch_size=8)
    expected = finetune(images, "roomy", options, Settings(), silent)

    def fetch_few(examples, indices, room=2):
        if len(indices) > room:
            raise RuntimeError("MPS backend out of memory")
        return fetch(examples, indices)

    monkeypatch.setattr(training.Examples, "__getitem__", fetch_few)
    found = finetune(images, "cramped", options, Settings(), silent)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.model_dump() == pytest.approx(theirs.model_dump(), rel=1e-3)
    monkeypatch.setattr(training.Examples, "__getitem__", lambda *given: fetch_few(*given, room=0))
    with pytest.raises(OutOfMemoryError, match="--freeze"):
        finetune(images, "none", options, Settings(), silent)


def test_a_failed_backward_pass_leaves_its_memory_to_the_next_try(home, tmp_path, monkeypatch):
    names = [f"{label}/{i}.png" for label in ("animal", "other") for i in range(3)]
    images = scan_folder(write_pictures(tmp_path / "train", names)).images
    failed, held, loss_of = [], [], training.cross_entropy

    def run_out(gradient):
        raise RuntimeError("CUDA out of memory")

    def cross_entropy(logits, *given, **named):
        held.extend(it for it in failed if it() is not None)
        loss = loss_of(logits, *given, **named)
        if not failed:
            failed.append(weakref.ref(loss))
            loss.register_hook(run_out)
        return loss

    monkeypatch.setattr(training, "cross_entropy", cross_entropy)
    options = FinetuneOptions(model=f"untrained:{TINY}", epochs=1, size=32)
    finetune(images, "retried", options, Settings(), silent)
    assert failed and not held


def test_early_stopping_keeps_the_best_epoch(home, tmp_path):
    noise = [f"{label}/{i}.png" for label in ("animal", "other") for i in range(10)]
    images = scan_folder(write_pictures(tmp_path / "train", noise)).images
    options = FinetuneOptions(
        model=f"untrained:{TINY}", patience=2, learning_rate=1e-3, batch_size=4
    )
    history = finetune(images, "stopped", options, Settings(), silent)
    best = training.best_epoch(history)
    assert len(history) == best + 2 < options.epochs
    finetune(images, "short", options.model_copy(update={"epochs": best}), Settings(), silent)
    stopped, short = (
        own_models.weights_path(name, home).read_bytes() for name in ("stopped", "short")
    )
    assert stopped == short


def test_a_finetuned_paper_network_is_served_and_refused_on_its_images(two_classes, home, tmp_path):
    start = "untrained:alexnet"
    command(
        "finetune",
        two_classes,
        "--model",
        start,
        "--name",
        "tuned",
        "--freeze",
        "fc6",
        "--epochs",
        2,
    )
    before, after = (howdeep.extract(two_classes, model) for model in (start, "tuned"))
    assert np.array_equal(before["fc6"], after["fc6"])
    assert not np.allclose(before["fc7"], after["fc7"])

    rows = [f"{name},{i / 24}" for i, name in enumerate(before.images)]
    (tmp_path / "scores.csv").write_text("\n".join(["image,score", *rows]))
    with pytest.raises(howdeep.HowdeepError, match=r"tuned.*(trained|fine-tuned)"):
        howdeep.analyze(two_classes, tmp_path / "scores.csv", model="tuned")


def test_copies_stay_on_one_side_of_the_validation_split():
    answers, groups = np.repeat([TARGET, DISTRACTOR], [10, 30]), np.arange(40) // 2 * 2
    held_out = validation_split(answers, groups, 0.2, seed=0)
    assert np.array_equal(held_out[::2], held_out[1::2])
    assert (held_out[:10].sum(), held_out[10:].sum()) == (2, 6)
    with pytest.raises(InputError, match="two different images"):
        validation_split(answers, np.where(answers == TARGET, 0, groups), 0.2, seed=0)
