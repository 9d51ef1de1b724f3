"""python -m benchmarks [NAME...]: speeds beside the real runtimes, with outputs checked as they are timed."""

import argparse
import importlib
import os
from pathlib import Path

from tests.support.armnn import ArmNN

NAMES = ("models", "workloads", "operators", "interfaces", "pipelines")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--only", default="", help="a regular expression for the operators or models to time")
    parser.add_argument("--chart", type=Path, help="where `models` saves its chart")
    options = parser.parse_args()
    if not {"REFOPS_ARMNN", "REFOPS_MODELS"} <= os.environ.keys() or not set(options.names) <= set(NAMES):
        parser.error(f"set REFOPS_ARMNN and REFOPS_MODELS, as docs/development.md says, and name any of {NAMES}")
    options.armnn, options.models = ArmNN(os.environ["REFOPS_ARMNN"]), Path(os.environ["REFOPS_MODELS"])
    for name in options.names or NAMES:
        importlib.import_module(f"benchmarks.{name}").main(options)
