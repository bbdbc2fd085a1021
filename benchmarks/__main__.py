"""Runs every side-by-side benchmark, one after another.

python -m benchmarks [IMAGES TRIALS]. With a study's data, the whole analysis is timed too.
"""

import subprocess
import sys

runs = [["extraction"], ["path"], ["readout"], ["bootstrap"], ["commands"], ["gpu"]]
if sys.argv[1:]:
    runs.append(["analysis", *sys.argv[1:]])
for name, *arguments in runs:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
