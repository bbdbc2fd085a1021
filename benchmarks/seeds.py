"""How much VGG16's curve on the Delorme data depends on --seed and --fold-seed.

python -m benchmarks.seeds IMAGES TRIALS [REFERENCE.csv]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from benchmarks.harness.simulated import score_images
from howdeep.sources import open_source
from howdeep_analysis.inputs import read_inputs
from howdeep_proto.images.folders import scan_folder, trial_files
from howdeep_proto.options.analysis import AnalysisOptions
from howdeep_proto.options.features import FeatureSpec, LayerRef
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.settings import Settings

SEEDS = range(10)


def rhos(images: Path, trials: Path) -> pd.DataFrame:
    inputs = read_inputs(
        scan_folder(images).images, None, trial_files(trials), AnalysisOptions(), print
    )
    rows = []
    with open_source() as source:
        # One pass fills the cache for all seeds.
        samples = [
            str(LayerRef(layer.name, 4096, seed).replicate(number))
            for layer in source.describe("vgg16").layers
            for seed in SEEDS
            for number in range(ReadoutOptions().unit_samples)
        ]
        for _ in source.features(inputs.stimuli.images, FeatureSpec(model="vgg16", layers=samples)):
            pass
        for seed in SEEDS:
            spec, options = FeatureSpec(model="vgg16", seed=seed), ReadoutOptions(fold_seed=seed)
            for it in score_images(source, spec, inputs.stimuli, None, options, Settings())[
                1
            ].layers:
                # The first readout is the one that --unit-samples 1 gives.
                for kind, readout in ("mean", it.readout), ("single", it.replicates.readouts[0]):
                    rho = spearmanr(readout.scores, inputs.images["human_score"]).statistic
                    rows.append((it.layer.name, kind, seed, rho))
    return pd.DataFrame(rows, columns=["layer", "kind", "seed", "rho"])


if __name__ == "__main__":
    found = rhos(*map(Path, sys.argv[1:3]))
    table = found.pivot_table("rho", "layer", "kind", ["mean", "std"], sort=False)
    print(table.round(3))
    print("Median deviation of a convolutional layer:")
    print(table["std"].filter(like="conv", axis=0).median().round(4).to_string())
    peaks = found.loc[found.groupby(["kind", "seed"])["rho"].idxmax()]
    print(peaks.groupby("kind")["layer"].value_counts().to_string())
    for path in sys.argv[3:]:
        gaps = table["mean", "single"] - pd.read_csv(path, index_col="layer")["rho"]
        print(f"One sample is within {np.abs(gaps).max():.3f} of the reference.")
