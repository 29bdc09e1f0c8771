"""The one logger: plain lines, timed steps and tables, with credentials removed."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TextIO

from accelci import redact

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


def _write(line: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    # A closed pipe or terminal must not stop the clean-up or the record.
    with contextlib.suppress(OSError):
        print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def info(message: str) -> None:
    _write(plain(message), sys.stdout)


def warning(message: str) -> None:
    _write(f"accelci: warning: {plain(message)}", sys.stderr)


def error(message: str) -> None:
    _write(f"accelci: error: {plain(message)}", sys.stderr)


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    info(f"==> {title}")
    start = time.monotonic()
    try:
        yield
    finally:
        info(f"    {title}: {time.monotonic() - start:.1f} s")


def table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        info("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
