"""Runs every side-by-side benchmark, one after another. python -m benchmarks [IMAGES TRIALS]"""

import subprocess
import sys

RUNS = [["extraction"], ["readout"], ["bootstrap"], ["analysis", *sys.argv[1:]], ["gpu"]]

for name, *arguments in RUNS:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
