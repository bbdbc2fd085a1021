"""Finished readouts on disk, so that a rerun or a resumed run does not fit them again."""

from base64 import b64decode, b64encode
from dataclasses import asdict

import numpy as np

from howdeep_analysis.readout.layer_scores import Readout
from howdeep_analysis.readout.replicates import Replicates
from howdeep_analysis.scoring.split import Split
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.options.features import LayerRef
from howdeep_proto.settings import Settings

READOUT_VERSION = 5
"""Part of every stored readout's key: raise it when a change alters any score."""


def readout_memo(settings: Settings) -> Memo:
    return Memo(settings.home / "readouts", settings.readouts_gb * 1e9)


class StoredReadouts:
    def __init__(self, memo: Memo, split: Split, recipe: object) -> None:
        """`recipe` is all that decides the scores besides the images and the layer, as JSON."""
        labelled = [
            f"{image.sha256} {answer}"
            for image, answer in zip(split.images, split.answers, strict=True)
        ]
        self._memo, self._stimuli = memo, labelled[: split.stimuli]
        # With a training set the stimuli stay out of the key, so leaving some out refits nothing.
        groups = np.unique(split.groups[split.training], return_inverse=True)[1].tolist()
        fitted = [split.is_cross_fitted, labelled[split.training], groups]
        self._key = key_of(READOUT_VERSION, recipe, fitted)

    def get(self, layer: LayerRef) -> Replicates | None:
        if (entry := self._memo.get(key_of(self._key, asdict(layer)))) is None:
            return None
        stimuli, fits, rivals, numbers = entry
        if stimuli == self._stimuli:  # Then equal files keep their own rows too.
            columns = list(range(len(stimuli)))
        elif set(stimuli) >= set(self._stimuli):
            column_of = {stimulus: column for column, stimulus in enumerate(stimuli)}
            columns = [column_of[stimulus] for stimulus in self._stimuli]
        else:
            return None
        pairs = np.frombuffer(b64decode(numbers)).reshape(-1, 2, len(stimuli), rivals)[
            :, :, columns
        ]
        readouts = [Readout(*pair, **fit) for pair, fit in zip(pairs, fits, strict=False)]
        return Replicates(readouts, pairs[len(fits) :])

    def put(self, layer: LayerRef, replicates: Replicates) -> None:
        fits = [asdict(readout) for readout in replicates.readouts]
        pairs = [(fit.pop("margins"), fit.pop("shuffled_margins")) for fit in fits]
        margins = np.array([*pairs, *replicates.half_margins], np.float64)
        entry = [self._stimuli, fits, margins.shape[-1], b64encode(margins.tobytes()).decode()]
        self._memo.put(key_of(self._key, asdict(layer)), entry)
