"""Write Markdown, escaping users' text so that it is never read as markup."""

import re
from collections.abc import Iterable, Sequence

from accelci import redact


def text(value: object) -> str:
    one_line = " ".join(redact.urls(str(value)).split())
    entities = one_line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no emphasis, and test names read better without the escape.
    return re.sub(r"[\\`*\[\]|~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", entities)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(text, header), ["---"] * len(header), *(map(text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def bullets(items: Iterable[object]) -> str:
    return "\n".join(f"- {text(item)}" for item in items)


def code(content: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}\n{redact.urls(content)}\n{fence}"
