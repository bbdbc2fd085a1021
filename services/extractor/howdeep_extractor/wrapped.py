"""A `FeatureSource` that is a user's own torch module, in this process.

Nothing is cached: no hash would cover the code of the module and of its preprocessing.
"""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from howdeep_extractor.engines.probes import probe_images
from howdeep_extractor.engines.torch_engine import read_tap, turn_off_tf32
from howdeep_extractor.models.outline import Outline
from howdeep_extractor.models.tracing import find_layers, output_shapes
from howdeep_extractor.models.watching import Visit, Watcher, module_call
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.features import (
    Failure,
    FeatureBatch,
    ModelInfo,
    ModelSummary,
    Provenance,
)
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import HowdeepError, InputError, suggestion
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import DECODER_VERSION, decoded, retouch
from howdeep_proto.options.features import FeatureSpec

_CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 16, 64
_PROBE_SIZE = 256
_WEIGHTS = "the weights of a torch module in memory"


class WrappedSource:
    def __init__(
        self,
        name: str,
        module: nn.Module,
        layers: Sequence[str],
        preprocess: Callable[[Image.Image], Any],
    ) -> None:
        self._name, self._module, self._preprocess = name, module, preprocess
        weights = (it for it in module.parameters() if it.is_floating_point())
        weight = next(weights, torch.empty(0))
        self._device, self._dtype = weight.device, weight.dtype
        self._image_axes: dict[tuple[str, int], int] = {}
        self._outline = self._trace(layers)

    def _trace(self, wanted: Sequence[str]) -> Outline:
        probe = Image.fromarray(probe_images(1, _PROBE_SIZE)[0])
        example = self._tensor(probe.copy(), "a test image")
        if not torch.equal(example, self._tensor(probe.copy(), "a test image")):
            raise InputError("`preprocess` is random. Give the transform that is for evaluation.")
        self._input_shape = example.shape

        def run(images: int, visit: Visit) -> None:
            self._run([example] * images, visit)

        # Recurrent and some transformer modules put time or tokens before the images.
        one, two = output_shapes(run, 1), output_shapes(run, 2)
        for call in one.keys() & two.keys():
            sizes = list(zip(one[call], two[call], strict=False))
            self._image_axes[call] = sizes.index((1, 2)) if (1, 2) in sizes else 0
        found = find_layers(self._module, run, square=len({*example.shape[-2:]}) == 1)
        # A module's name stands for all its calls, so a recurrent network gets a layer per step.
        named = [{layer.name, module_call(layer.name)[0]} for layer in found]
        for name in wanted:
            if name not in (known := set[str]().union(*named)):
                raise InputError(
                    f"{self._name} has no module {name!r} that runs and gives a tensor."
                    f"{suggestion(name, known)} Use the names in its named_modules()."
                )
        layers = tuple(
            layer.model_copy(update={"default": not names.isdisjoint(wanted)})
            for layer, names in zip(found, named, strict=True)
        )
        return Outline(layers=layers)

    def _tensor(self, image: Image.Image, name: str) -> Tensor:
        with _blaming(f"`preprocess` fails on {name}"):
            tensor = self._preprocess(image)
        if not isinstance(tensor, Tensor):
            raise InputError(f"`preprocess` gives a {type(tensor).__name__}. Make it a tensor.")
        return tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor

    def _run(self, tensors: Sequence[Tensor], visit: Visit) -> None:
        """Leaves the module as it was: no hooks, and each part in its own mode."""

        def images_first(name: str, call: int, output: Tensor) -> None:
            axis = self._image_axes.get((name, call))
            visit(name, call, output.movedim(axis, 0) if axis else output)

        if self._device.type == "cuda":
            turn_off_tf32()
        batch = torch.stack(list(tensors)).to(self._device)
        modes = {part: part.training for part in self._module.modules()}
        failing = _blaming(f"{self._name} fails on a batch of shape {tuple(batch.shape)}")
        watcher = Watcher(self._module)
        try:
            self._module.eval()
            # Not inference mode, whose tensors would spoil later training if the module kept one.
            with torch.no_grad(), watcher.showing(images_first), failing:
                self._module(batch.to(self._dtype) if batch.is_floating_point() else batch)
        finally:
            watcher.close()
            for part, was_training in modes.items():
                part.training = was_training

    def models(self, everything: bool = False) -> list[ModelSummary]:
        return [ModelSummary(name=self._name, source=_WEIGHTS)]

    def describe(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> ModelInfo:
        taps = self._outline.taps(FeatureSpec.checked(model=model, layers=list(layers)))
        in_order = self._outline.in_order(taps.values())
        return ModelInfo(name=model, source=_WEIGHTS, input=None, layers=in_order)

    def provenance(
        self, model: str, layers: Sequence[str] = (), size: int | None = None
    ) -> Provenance:
        return self._provenance

    @cached_property
    def _provenance(self) -> Provenance:
        weights = hashlib.sha256()
        for key, tensor in self._module.state_dict().items():
            if isinstance(tensor, Tensor):
                weights.update(key.encode())
                weights.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        return Provenance(
            model=self._name,
            weights_sha256=weights.hexdigest(),
            engine="torch",
            device=self._device.type,
            precision=str(self._dtype).removeprefix("torch."),
            decoder=DECODER_VERSION,
            identity=secrets.token_hex(32),  # So that no stored result is ever taken for its own.
            weights=_WEIGHTS,
        )

    def trained_on(self, model: str) -> list[str]:
        return []

    def features(
        self, images: Sequence[ImageFile], spec: FeatureSpec, skip_bad: bool = False
    ) -> Iterator[FeatureBatch]:
        taps = self._outline.taps(spec)
        step = _CPU_BATCH_SIZE if self._device.type == "cpu" else _GPU_BATCH_SIZE
        for start in range(0, len(images), step):
            tensors, good, failures = [], [], []
            for index, image in enumerate(images[start : start + step], start):
                with ExitStack() as held:
                    try:
                        opening = decoded(image.read(), image.name, spec.background)
                        picture = held.enter_context(opening)
                    except HowdeepError as error:
                        if not skip_bad or isinstance(error, MemoryError):
                            raise
                        failures.append(Failure(index, image.name, image.known_sha256, str(error)))
                        continue
                    tensors.append(self._input(retouch(picture, spec), image.name))
                    good.append(image)
            names, digests = [it.name for it in good], [it.sha256 for it in good]
            features = self._read(tensors, taps, names) if good else {}
            yield FeatureBatch(
                self._provenance, names, digests, [False] * len(good), features, failures
            )

    def _input(self, picture: Image.Image, name: str) -> Tensor:
        tensor = self._tensor(picture, repr(name))
        if tensor.shape != self._input_shape:
            raise InputError(
                f"`preprocess` gives the shape {tuple(tensor.shape)} for {name!r}, and "
                f"{tuple(self._input_shape)} for a square of {_PROBE_SIZE} pixels. Make it "
                "resize every image to one size."
            )
        return tensor

    def _read(
        self, tensors: list[Tensor], taps: dict[str, Tap], names: list[str]
    ) -> dict[str, Floats]:
        found: dict[str, Tensor] = {}
        by_call = defaultdict(list)
        for text, tap in taps.items():
            by_call[module_call(tap.layer.name)].append((text, tap))

        def visit(name: str, call: int, output: Tensor) -> None:
            for text, tap in by_call.get((name, call), []):
                if output.shape == (len(tensors), *tap.layer.shape):
                    found[text] = read_tap(output, tap).float().contiguous().cpu()

        self._run(tensors, visit)
        for text in taps:
            if text not in found:
                raise InputError(
                    f"The layer {text!r} of {self._name} does not run, or changes its shape, for "
                    "some images. Choose another."
                )
            if broken := (~found[text].isfinite().all(1)).nonzero().tolist():
                raise InputError(
                    f"The layer {text!r} of {self._name} is not finite for "
                    f"{names[broken[0][0]]!r}. Check the weights."
                )
        return {text: found[text].numpy() for text in taps}

    def close(self) -> None:
        """The module is its owner's."""


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """The user's code may raise anything. Its traceback stays, as the cause."""
    try:
        yield
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{what} ({type(error).__name__}: {reason}).") from error
