"""The one logger: print lines, timed steps and tables, without credentials."""

import contextlib
import enum
import io
import os
import shutil
import sys
import textwrap
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from accelci import ci_providers, terminal_text
from accelci.errors import AccelciError, describe


class Colour(enum.Enum):
    RED = 31
    GREEN = 32
    YELLOW = 33
    DIM = 2


def plain(text: str) -> str:
    """Neutralise control characters and CI commands in text, and hide credentials in URLs."""
    text = terminal_text.visible(text)
    return ci_providers.without_commands(text) if ci_providers.is_ci() else text


def _print(text: str, stream: TextIO | None) -> None:
    if stream is None:  # It was closed when Python started, and `print` would use stdout instead.
        return
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # The log's encoding may lack a character.
    print(text, file=stream, flush=True)


def _write(line: str, stream: TextIO) -> None:
    # A closed pipe or terminal must not stop the clean-up or the record.
    with contextlib.suppress(OSError):
        _print(line, stream)


def result(text: str) -> None:
    """Print a command's result. Unlike a log line, it raises an error if the write fails."""
    _print(plain(text), sys.stdout)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _coloured(text: str, colour: Colour | None, stream: TextIO) -> str:
    if colour is None or os.environ.get("NO_COLOR"):
        return text
    is_terminal = _is_terminal(stream) and os.environ.get("TERM") != "dumb"
    is_wanted = is_terminal or os.environ.get("FORCE_COLOR")
    return f"\x1b[{colour.value}m{text}\x1b[0m" if is_wanted else text


def info(message: str, colour: Colour | None = None) -> None:
    _write(_coloured(plain(message), colour, sys.stdout), sys.stdout)


def wrapped(text: str, indent: str = "", hanging: str = "  ") -> str:
    """Break prose at a terminal's edge. In a log, lines stay whole so that they can be searched."""
    if not _is_terminal(sys.stdout):
        return textwrap.indent(text, indent)
    width = shutil.get_terminal_size().columns
    wrapper = textwrap.TextWrapper(
        width, indent, indent + hanging, break_long_words=False, break_on_hyphens=False
    )
    # An indented line is code or a table, which must stay as it is.
    lines = (indent + line if line[:1] == " " else wrapper.fill(line) for line in text.split("\n"))
    return "\n".join(lines)


def warning(message: str) -> None:
    _write(
        f"{_coloured('accelci: warning:', Colour.YELLOW, sys.stderr)} {plain(message)}", sys.stderr
    )


def remark(message: str) -> None:
    """Print a note to stderr, which keeps it out of a piped result."""
    _write(plain(message), sys.stderr)


def error(message: str) -> None:
    _write(f"{_coloured('accelci: error:', Colour.RED, sys.stderr)} {plain(message)}", sys.stderr)


def failure(cause: BaseException) -> None:
    """Print the error that ends a command, and with ACCELCI_DEBUG=1 its traceback."""
    if os.environ.get("ACCELCI_DEBUG", "0") not in ("", "0"):
        _write(plain("".join(traceback.format_exception(cause))), sys.stderr)
    if not isinstance(cause, AccelciError) or not cause.is_in_summary:
        error(describe(cause))


def verbatim(output: str) -> None:
    """Print a command's output unchanged, as if the command had printed it itself."""
    _write(output, sys.stdout)


def commands(*lines: str) -> None:
    """Print a CI provider's logging commands, without neutralising them."""
    for line in lines:
        _write(line, sys.stdout)


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    """Time a part of the log, and fold it in CI. Steps do not nest."""
    provider, start = ci_providers.current(), time.monotonic()
    opening, closing = provider.fold(title) if provider else (plain(f"==> {title}"), None)
    commands(opening)
    try:
        yield
    finally:
        if closing is not None:
            commands(closing)
        info(f"    {title}: {time.monotonic() - start:.1f} s", Colour.DIM)


def progress_gap(elapsed: float) -> float:
    """Return the seconds until a log's next progress line. The gap grows with `elapsed`."""
    return min(max(30, elapsed / 5), 300)


@contextlib.contextmanager
def progress(detail: Callable[[], str], beside_output: bool = False) -> Iterator[None]:
    """Show how long work has taken so far, and its `detail`.

    `beside_output` says that the work prints too, and may leave a line unfinished as pytest does.
    """
    is_log = ci_providers.is_ci() or not _is_terminal(sys.stderr)
    if beside_output and not is_log:
        yield
        return
    done, start = threading.Event(), time.monotonic()

    def line() -> str:
        return f"    {time.monotonic() - start:3.0f} s  {plain(detail())}"

    def redraw_one_line() -> None:
        while not done.wait(0.5):
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{line()[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def add_lines() -> None:
        while not done.wait(progress_gap(time.monotonic() - start)):
            _write(f"\n{line()}" if beside_output else line(), sys.stderr)

    thread = threading.Thread(target=add_lines if is_log else redraw_one_line, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        info("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
