"""In a checkout, this stands for the top-level adapters/ folder, which a wheel installs in its place."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "adapters")]
