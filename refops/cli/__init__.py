"""The `refops` command."""

import importlib.metadata
import sys
import traceback
from typing import Annotated

import typer

from refops.cli import debugging, export, inspect, process, run
from refops.cli.options import with_groups
from refops.errors import RefopsError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in inspect.inspect, run.run, debugging.compare, debugging.identify, debugging.noise, export.export:
    app.command()(with_groups(command))


def _print_version(asked: bool) -> None:
    if asked:
        process.show(f"refops {importlib.metadata.version('refops')}")
        raise typer.Exit


@app.callback()
def _refops(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Golden outputs for a quantized model, in your device's arithmetic, byte for byte."""


def main() -> None:
    """Exits with 0, with 1 for a mismatch, with 2 and one line on stderr for bad input, or with 3 for a bug."""
    with process.prepared():
        try:
            sys.exit(app(sys.argv[1:] or ["--help"], prog_name="refops", standalone_mode=False))
        except (RefopsError, MemoryError, OSError) as error:
            process.tell(*f"error: {process.in_flags(str(error) or 'out of memory')}".split("\n"))
        except typer.TyperException as error:
            process.tell(f"error: {error.format_message().rstrip('.')}. See refops --help.")
        except Exception:
            traceback.print_exc()
            sys.exit(3)  # Python's own 1 would read as a mismatch
    sys.exit(2)
