"""Runs the cases in a file with vectors of a given width, which is fixed once Numba has compiled.

python run_steps.py LANES CASES RESULTS
"""

import pickle
import sys
from pathlib import Path

import numpy as np

from howdeep_extractor.kernels import vectors

vectors.LANES = int(sys.argv[1])
vectors.BLOCK = vectors.BLOCK_BY_LANES[vectors.LANES]

from howdeep_extractor.kernels.steps import prepare  # noqa: E402

results = []
for step, weights, maps, shape in pickle.loads(Path(sys.argv[2]).read_bytes()):
    out = np.full(shape, np.nan, np.float32)
    try:
        prepare(step, weights)(maps, out)
        results.append(out)
    except IndexError as error:
        results.append(error)
Path(sys.argv[3]).write_bytes(pickle.dumps(results))
