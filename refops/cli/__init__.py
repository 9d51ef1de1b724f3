"""The `refops` command."""

import sys

import typer

from refops import text
from refops.cli.commands import app
from refops.errors import RefopsError


def main() -> None:
    """Exits with 0, with 1 for a mismatch, or with 2 and one line on stderr for bad input."""
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="refops", standalone_mode=False))
    except (RefopsError, MemoryError) as error:
        message = str(error) or "out of memory"
    except typer.TyperException as error:
        message = f"{error.format_message().rstrip('.')}. See refops --help."
    print(f"refops: error: {text.printable(message)}", file=sys.stderr)
    sys.exit(2)
