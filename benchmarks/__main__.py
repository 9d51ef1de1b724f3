"""python -m benchmarks [NAME...]: speeds beside the real runtimes, with outputs checked as they are timed."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from tests.support.armnn import ArmNN
from tests.support.download import HOW_TO_GET_THEM, models_folder

NAMES = ("models", "depth", "features", "workloads", "operators", "interfaces", "pipelines", "encodings", "onnx")
NEED_MODELS = ("models", "features", "interfaces", "pipelines")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; by default, all that can run")
    parser.add_argument("--only", default="", help="a regular expression for the models, operators or parts to time")
    parser.add_argument("--rows", default="", help="a regular expression for the rows of `models`: PATH against PEER")
    parser.add_argument("--more-models", type=Path, action="append", default=[], help="a further folder of models")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release, for `models` to time too")
    parser.add_argument("--layers", type=int, default=2000, help="the longer chain of `depth`")
    parser.add_argument("--chart", type=Path, help="where `models` saves its chart")
    options = parser.parse_args()
    options.models = models_folder()
    options.armnn = ArmNN(os.environ["REFOPS_ARMNN"]) if os.environ.get("REFOPS_ARMNN") else None

    for name in options.names:
        if name not in NAMES:
            parser.error(f"there is no benchmark {name!r}: name any of {', '.join(NAMES)}")
        if name in NEED_MODELS and not options.models:
            parser.error(f"{name} cannot run, as {HOW_TO_GET_THEM}")
    if options.chart and not options.armnn:
        parser.error("the chart is relative to CpuRef: set REFOPS_ARMNN, as docs/development.md says")
    if options.chart and options.rows:
        parser.error("the chart needs every row: leave out --rows")
    if options.earlier and not (options.earlier / "refops").is_dir():
        parser.error(f"{options.earlier} is no checkout of refops")
    if not options.armnn:
        print("REFOPS_ARMNN is not set: CpuRef is not timed, and a call on NumPy gives its outputs.", file=sys.stderr)

    for name in options.names or NAMES:
        if name in NEED_MODELS and not options.models:
            print(f"Leaving out {name}, as {HOW_TO_GET_THEM}", file=sys.stderr)
        else:
            importlib.import_module(f"benchmarks.{name}").main(options)


if __name__ == "__main__":
    main()
