"""The one logger: plain lines, timed steps and tables, with credentials removed."""

import contextlib
import io
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TextIO

from accelci import redact

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# GitHub obeys `::` at the start of a line; both providers obey `##[` anywhere in one.
_COMMAND = re.compile(r"^(\s*:)(?=:)|(#)(?=#(?:vso)?\[)", re.M)


def ci_provider(env: Mapping[str, str] = os.environ) -> str | None:
    for variable, provider in (("GITHUB_ACTIONS", "github"), ("TF_BUILD", "azure"), ("CI", "ci")):
        if env.get(variable, "").strip().lower() not in ("", "0", "false", "no"):
            return provider
    return None


def plain(text: str) -> str:
    """Text that a terminal or a CI log shows and does not obey."""
    text = _CONTROL.sub(lambda match: repr(match[0])[1:-1], redact.urls(text))
    return _COMMAND.sub(r"\g<0> ", text) if ci_provider() else text


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def _print(text: str, stream: TextIO) -> None:
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # The log's encoding may lack a character.
    print(text, file=stream, flush=True)


def _write(line: str, stream: TextIO) -> None:
    # A closed pipe or terminal must not stop the clean-up or the record.
    with contextlib.suppress(OSError):
        _print(line, stream)


def result(text: str) -> None:
    """What a command is there to print. Not getting it out is an error."""
    _print(plain(text), sys.stdout)


def info(message: str) -> None:
    _write(plain(message), sys.stdout)


def warning(message: str) -> None:
    _write(f"accelci: warning: {plain(message)}", sys.stderr)


def error(message: str) -> None:
    _write(f"accelci: error: {plain(message)}", sys.stderr)


def command(name: str, properties: Mapping[str, object], message: str) -> None:
    """A command for GitHub or Azure, with everything that is text escaped."""
    is_azure = ci_provider() == "azure"

    def escaped(value: object, more: str = "") -> str:
        text = redact.urls(str(value)).replace("%", "%AZP25" if is_azure else "%25")
        return re.sub(f"[\r\n{re.escape(more)}]", lambda match: f"%{ord(match[0]):02X}", text)

    given = {key: value for key, value in properties.items() if value is not None}
    if is_azure:
        listed = "".join(f"{key}={escaped(value, ';]')};" for key, value in given.items())
        _write(f"##vso[{name} {listed}".rstrip() + f"]{escaped(message)}", sys.stdout)
    else:
        listed = ",".join(f"{key}={escaped(value, ':,')}" for key, value in given.items())
        _write(f"::{name} {listed}".rstrip() + f"::{escaped(message)}", sys.stdout)


def annotate(level: str, title: str, message: str, file: str | None, line: int | None) -> None:
    if ci_provider() == "azure":
        place = {"type": level, "sourcepath": file, "linenumber": line}
        command("task.logissue", place, plain(f"{title}: {message}"))
    else:
        command(level, {"file": file, "line": line, "title": title}, message)


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    """A timed part of the log, which CI folds. Steps do not nest."""
    provider, token, start = ci_provider(), os.urandom(16).hex(), time.monotonic()
    if provider == "github":
        command("group", {}, title)
        command("stop-commands", {}, token)  # What tests print must not command the runner.
    elif provider == "azure":
        _write(f"##[group]{plain(' '.join(title.split()))}", sys.stdout)
    else:
        info(f"==> {title}")
    try:
        yield
    finally:
        if provider == "github":
            _write(f"\n::{token}::\n::endgroup::", sys.stdout)
        elif provider == "azure":
            _write("\n##[endgroup]", sys.stdout)
        info(f"    {title}: {time.monotonic() - start:.1f} s")


@contextlib.contextmanager
def progress(detail: Callable[[], str]) -> Iterator[None]:
    """A line that keeps a terminal informed while silent work goes on."""
    if ci_provider() or not sys.stderr.isatty():
        yield
        return
    done, start = threading.Event(), time.monotonic()

    def show() -> None:
        while not done.wait(0.5):
            width = shutil.get_terminal_size().columns - 1
            line = f"    {time.monotonic() - start:3.0f} s  {plain(detail())}"
            print(f"\r{line[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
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
