"""The tuned CPU path for the paper's networks: ONNX Runtime, one stage at a time."""

import threading
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.engines.stages import Stage, build_stage
from howdeep_extractor.models.chains import Chain, ChainWeights, with_inputs
from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import Pixels


class ChainEngine(Engine):
    name = "onnx"

    def __init__(self, chain: Chain, network: Network) -> None:
        self._chain, self._network = chain, network
        self._steps = with_inputs(chain)
        self._stages: list[Stage] = []
        self._building = threading.Lock()
        self._mean, self._std = (
            255 * np.array(values, np.float32).reshape(3, 1, 1)
            for values in (network.outline.input.mean, network.outline.input.std)
        )

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        read = {tap.layer.name for tap in taps}
        depth = max(i for i, (step, _) in enumerate(self._steps, 1) if step.name in read)
        stages = self._first_stages(depth)
        tables = {stage.name: stage.table for stage in stages}
        readers = [_Reader(tap, tables[tap.layer.name]) for tap in taps]
        maps = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
        parts = [(image[None] - self._mean) / self._std for image in maps]
        # Large maps go through alone, to stay in the cache; small ones share the weights' reading.
        for images_at_once, group in groupby(stages, key=lambda stage: stage.images_at_once):
            parts, run_of_stages = _merged(parts, images_at_once), list(group)
            for index, rows in enumerate(parts):
                for stage in run_of_stages:
                    rows = stage.run(rows)
                    for reader in readers:
                        if reader.tap.layer.name == stage.name:
                            reader.read(rows)
                if run_of_stages[-1] is not stages[-1]:
                    parts[index] = rows
        return [np.concatenate(reader.parts) for reader in readers]

    def _first_stages(self, count: int) -> list[Stage]:
        """Built when first needed: a shallow request never loads the large dense layers."""
        if len(self._stages) < count:
            with self._building:
                weights = ChainWeights(self._chain, self._network)
                for step, shape in self._steps[len(self._stages) : count]:
                    before = self._stages[-1] if self._stages else None
                    self._stages.append(build_stage(step, shape, weights, before))
        return self._stages[:count]


class _Reader:
    """Collects one tap's units from a stage's rows, while they are still in the CPU's cache."""

    def __init__(self, tap: Tap, table: Indices) -> None:
        self.tap = tap
        self.parts: list[Floats] = []
        self._rows = table.ravel()
        if isinstance(tap.units, int):
            self._channels, positions = np.divmod(tap.indices(), table.size)
            self._rows = self._rows[positions]

    def read(self, rows: Floats) -> None:
        if self.tap.units == "mean":
            values = rows[self._rows].mean(0, dtype=np.float64)
        elif self.tap.units == "all":
            values = rows[self._rows].transpose(1, 2, 0).reshape(rows.shape[1], -1)
        else:
            values = rows[self._rows, :, self._channels].T
        self.parts.append(np.ascontiguousarray(values, np.float32))


def _merged(parts: list[Floats], images_at_once: int) -> list[Floats]:
    count = max(1, images_at_once // parts[0].shape[1])
    if count == 1:
        return parts
    return [np.concatenate(parts[i : i + count], axis=1) for i in range(0, len(parts), count)]
