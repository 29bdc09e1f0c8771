"""Write a page of cost figures for a terminal, or as Markdown."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from accelci import markdown

MAX_ENTRIES = 10
_TEXT_WIDTH = 80


@dataclass(frozen=True)
class FunctionRows:
    """The rows of figures that a table has for one function."""

    name: str
    place: str  # Empty for a sum over many places.
    users: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def used_by(self) -> str:
        others = len(self.users) - 1
        return self.users[0] + (f" and {others} more" if others else "")


@dataclass(frozen=True)
class FigureTable:
    title: str
    columns: Sequence[str]
    entries: Sequence[FunctionRows]
    ends_in_prose: bool = False  # If so, a terminal shows the last column on its own lines.


@dataclass(frozen=True)
class Page:
    title: str
    notes: Sequence[str]
    tables: Sequence[FigureTable]
    chart: str = ""

    @property
    def filled_tables(self) -> list[FigureTable]:
        return [table for table in self.tables if table.entries]


def _left_out(table: FigureTable) -> list[str]:
    more = len(table.entries) - MAX_ENTRIES
    return [f"And {more} more, which `accelci cost --json` lists."] if more > 0 else []


def as_text(page: Page) -> str:
    lines = [line for text in (page.title, *page.notes) for line in _wrapped(text, "")]
    for table in page.filled_tables:
        entries = table.entries[:MAX_ENTRIES]
        count = len(table.columns) - 1 if table.ends_in_prose else len(table.columns)
        every = [table.columns, *(row for entry in entries for row in entry.rows)]
        widths = [max(len(row[column]) for row in every) for column in range(count)]

        def aligned(row: Sequence[str], widths: list[int] = widths) -> str:
            return ("    " + "  ".join(map(str.ljust, row, widths))).rstrip()

        lines += ["", f"{table.title}:", aligned(table.columns)]
        for entry in entries:
            place = f" at {entry.place}" if entry.place else ""
            lines += [f"  {entry.name}{place}", f"  used by {entry.used_by}"]
            for row in entry.rows:
                lines += [aligned(row), *_wrapped("".join(row[count:]), "    ")]
        lines += _left_out(table)
    return "\n".join(lines)


def _wrapped(text: str, indent: str) -> list[str]:
    lines = textwrap.wrap(text, _TEXT_WIDTH - len(indent), break_on_hyphens=False)
    return [indent + line for line in lines]


def as_markdown(page: Page) -> str:
    parts = [f"### {markdown.text(page.title)}", markdown.text(" ".join(page.notes))]
    if page.chart:
        parts.append(markdown.code(page.chart))
    for table in page.filled_tables:
        rows = []
        for entry in table.entries[:MAX_ENTRIES]:
            first, *others = entry.rows
            rows.append((entry.name, entry.place, entry.used_by, *first))
            rows += [("", "", "", *row) for row in others]
        cells = markdown.table(("function", "at", "test", *table.columns), rows)
        parts += [f"**{table.title}**", cells, *_left_out(table)]
    return "\n\n".join(parts) + "\n"
