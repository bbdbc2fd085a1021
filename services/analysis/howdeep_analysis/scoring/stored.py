"""Finished readouts on disk, so that a rerun or a resumed run does not fit them again."""

from dataclasses import asdict

import numpy as np

from howdeep_analysis.readout.layer_scores import Readout
from howdeep_analysis.scoring.split import Split
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.options.features import LayerRef

READOUT_VERSION = 3
"""Part of every stored readout's key: raise it when a change alters any score."""

_PER_STIMULUS = ("scores", "shuffled")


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

    def get(self, layer: LayerRef) -> Readout | None:
        if (entry := self._memo.get(key_of(self._key, asdict(layer)))) is None:
            return None
        stimuli, readout = entry
        if stimuli == self._stimuli:  # Then equal files keep their own rows too.
            rows = list(range(len(stimuli)))
        elif set(stimuli) >= set(self._stimuli):
            row_of = {stimulus: row for row, stimulus in enumerate(stimuli)}
            rows = [row_of[stimulus] for stimulus in self._stimuli]
        else:
            return None
        return Readout(**readout | {name: np.array(readout[name])[rows] for name in _PER_STIMULUS})

    def put(self, layer: LayerRef, readout: Readout) -> None:
        lists = {name: getattr(readout, name).tolist() for name in _PER_STIMULUS}
        self._memo.put(key_of(self._key, asdict(layer)), [self._stimuli, asdict(readout) | lists])
