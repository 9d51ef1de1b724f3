"""The command as a process: its streams, its signals and its cache."""

import contextlib
import io
import os
import re
import signal
import sys
from collections.abc import Iterator
from types import FrameType
from typing import TextIO

import platformdirs

from refops import text
from refops.errors import RefopsError

CACHE_BYTES = 2**30

_FLAGS = {
    "max_tensor_elements": "--max-tensor-elements",
    "input_shapes": "--input-shape",
    "expose_state": "--expose-state",
    "by_layer": "--by-layer",
    "max_iterations": "--max-iterations",
    "max_nesting": "--max-nesting",
    "state='carry'": "--state carry",
    "state='reset'": "--state reset",
    "strict=": "--strict",
    "names=": "--names",
    "arithmetic=": "--arithmetic",
    "signature=": "--signature",
}
_QUOTED_OR_KEYWORD = re.compile(rf"(?<!\w)'[^']*'|(?<![\w/.-])({'|'.join(_FLAGS)})(?:=?True|=)?(?![\w/]|\.\w)")


def in_flags(message: str) -> str:
    """The library's advice names its keywords. Users' names are in quotes, and stay as they are."""
    return _QUOTED_OR_KEYWORD.sub(lambda found: _FLAGS.get(found[1], found[0]), message)


def show(result: object) -> None:
    """Print to stdout. A reader that has seen enough, as `head` has, leaves the exit status as it is."""
    try:
        print(result, flush=True)
    except OSError as error:
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            raise RefopsError(f"cannot write to stdout: {error.strerror}") from error


def tell(*notes: str) -> None:
    """Print to stderr, one line for each note."""
    if sys.stderr:
        try:
            for note in notes:
                print(f"refops: {text.printable(note)}", file=sys.stderr, flush=True)
        except OSError:
            _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    """Python would otherwise fail again, on flushing the stream at exit."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def _stop(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """Any name can be printed, and a signal that ends the process lets it remove its scratch files first."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with contextlib.ExitStack() as stack:
        for name in "SIGTERM", "SIGHUP":
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
                stack.callback(signal.signal, number, signal.signal(number, _stop))
        yield


def keep_compiled_models() -> None:
    """Set up JAX's cache, before JAX starts. A folder that the user chose is the user's to limit."""
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = platformdirs.user_cache_path("refops")
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(CACHE_BYTES))
        with contextlib.suppress(OSError):
            for entry in folder.glob("*-cache"):  # one without a time of use would stop JAX from evicting any
                if not entry.with_name(entry.name.removesuffix("-cache") + "-atime").exists():
                    entry.unlink()
