"""Download the real models that tests and benchmarks use. A file that is already there and whole is kept."""

import argparse
import os
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import pooch

DEFAULT_FOLDER = Path(__file__).parents[2] / ".models"
GITHUB = "https://raw.githubusercontent.com"


class Source(NamedTuple):
    file: str
    """Its place in the folder of models."""
    address: str
    """OWNER/REPOSITORY/COMMIT/PATH"""
    sha256: str


def _read_sources(*, optional):
    table = tomllib.loads(Path(__file__).with_name("models.toml").read_text("utf-8"))
    for repository in table["repositories"]:
        for name, model in repository["models"].items():
            if model.get("optional", False) == optional:
                address = f"{repository['name']}/{repository['commit']}/{model['path']}"
                yield Source(f"{name}.tflite", address, model["sha256"])


SOURCES = list(_read_sources(optional=False))
OPTIONAL_SOURCES = list(_read_sources(optional=True))
HOW_TO_GET_THEM = "the real models are not there: run python -m tests.support.download"


def models_folder():
    """The folder that REFOPS_MODELS names; else the default one, if its download is complete; else None."""
    if os.environ.get("REFOPS_MODELS"):
        return Path(os.environ["REFOPS_MODELS"]).resolve()
    if all((DEFAULT_FOLDER / source.file).exists() for source in SOURCES):
        return DEFAULT_FOLDER
    return None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.support.download", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="by default REFOPS_MODELS, or else .models in the clone")
    parser.add_argument("--mirror", default=GITHUB, help="a URL that serves OWNER/REPOSITORY/COMMIT/PATH")
    parser.add_argument("--optional", action="store_true", help="also the models that only the benchmarks use")
    options = parser.parse_args(arguments)
    folder = options.folder or models_folder() or DEFAULT_FOLDER
    sources = SOURCES + OPTIONAL_SOURCES if options.optional else SOURCES

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(timeout=30)
    for source in sources:
        url, target = f"{options.mirror.rstrip('/')}/{source.address}", folder / source.file
        try:
            pooch.retrieve(url, f"sha256:{source.sha256}", target.name, target.parent, downloader=downloader)
        except (OSError, ValueError) as error:  # ValueError is a wrong checksum
            sys.exit(f"cannot download {source.file} from {url}: {error}")
    print(f"{len(sources)} models are in {folder}")


if __name__ == "__main__":
    main()
