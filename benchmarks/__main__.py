"""Run every benchmark, or those named: `python -m benchmarks core`."""

import importlib
import os
import platform
import sys

import torch

PARTS = ["core", "functions", "diagnosis", "layers", "browser", "load"]

print(
    f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
    f"Python {platform.python_version()}, torch {torch.__version__}"
)
for part in sys.argv[1:] or PARTS:
    importlib.import_module(f"benchmarks.{part}").main()
