"""Fits the readouts of several layers: one after another, or side by side in processes.

The fits of a few hundred images are mostly small steps, for which threads queue at the
interpreter's lock. Each fit gives the same numbers wherever it runs.
"""

import signal
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from multiprocessing import current_process

from joblib.externals.loky import ProcessPoolExecutor

from howdeep_analysis.readout.layer_scores import Examples
from howdeep_analysis.readout.replicates import Replicates, fit_replicates
from howdeep_analysis.readout.solver import Heartbeat, unwatched
from howdeep_analysis.scoring.spool import Spool
from howdeep_proto.arrays import Floats, Indices
from howdeep_proto.contract.features import LayerInfo
from howdeep_proto.options.features import LayerRef
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.parallel import CORES

SIDE_BY_SIDE_VALUES = 2**23
"""Processes pay if all layers together have more features than this, and no single one has."""
_MOST_PROCESSES = 8
_ONE_CORE = dict.fromkeys(("LOKY_MAX_CPU_COUNT", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
_IDLE_S = 60
"""Then a process ends, also if the one that started it was killed."""

Samples = Mapping[LayerInfo, list[LayerRef]]


@dataclass(frozen=True)
class Fitter:
    """What the fits of all layers share."""

    answers: Indices
    groups: Indices
    stimuli: int
    options: ReadoutOptions
    device: str
    pairs: int

    def fit_layers(
        self, layers: Samples, spool: Spool, heartbeat: Heartbeat
    ) -> Generator[tuple[LayerInfo, Replicates], None, None]:
        """In the order in which they finish. Closing the iterator stops the work."""
        sizes = [len(self.answers) * spool.units(str(refs[0])) for refs in layers.values()]
        is_worth_it = CORES > 1 and max(sizes) <= SIDE_BY_SIDE_VALUES < sum(sizes)
        may_have_children = not current_process().daemon  # A user's own pool forbids them.
        if is_worth_it and may_have_children and not self.device.startswith("cuda"):
            yield from self._in_processes(layers, spool, heartbeat)
            return
        for layer, refs in layers.items():
            yield layer, self._fit(layer, refs, spool.read, heartbeat)

    def _in_processes(
        self, layers: Samples, spool: Spool, heartbeat: Heartbeat
    ) -> Iterator[tuple[LayerInfo, Replicates]]:
        count, waiting = min(CORES, len(layers), _MOST_PROCESSES), list(layers)
        running: dict[Future[Replicates], LayerInfo] = {}
        leave_ctrl_c_to_us = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
        pool = ProcessPoolExecutor(
            count, timeout=_IDLE_S, initializer=leave_ctrl_c_to_us, env=_ONE_CORE
        )
        try:
            while waiting or running:
                heartbeat()
                while waiting and len(running) <= count:  # One more, so that none has to wait.
                    refs = layers[layer := waiting.pop(0)]
                    features = {name: spool.read(name) for name in set(map(str, refs))}
                    running[pool.submit(self._fit_copies, layer, refs, features)] = layer
                for fit in wait(running, 0.1, FIRST_COMPLETED).done:
                    yield running.pop(fit), fit.result()
        finally:
            pool.shutdown(kill_workers=True)

    def _fit_copies(
        self, layer: LayerInfo, refs: list[LayerRef], features: Mapping[str, Floats]
    ) -> Replicates:
        return self._fit(layer, refs, lambda name: features[name].copy(), unwatched)

    def _fit(
        self,
        layer: LayerInfo,
        refs: list[LayerRef],
        read: Callable[[str], Floats],
        heartbeat: Heartbeat,
    ) -> Replicates:
        return fit_replicates(
            lambda number: Examples(read(str(refs[number])), self.answers, self.groups),
            self.stimuli,
            refs[0].is_sample_of(layer.shape),
            self.options,
            self.device,
            heartbeat,
            self.pairs,
        )
