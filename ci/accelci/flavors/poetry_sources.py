"""Read a Poetry project's own indexes, and translate them into uv's tables."""

from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from accelci import config, files


class PoetrySources(NamedTuple):
    searched: list[dict[str, Any]]  # The indexes that Poetry searches first, for every package.
    sources: dict[str, list[dict[str, Any]]]


def read(folder: Path) -> PoetrySources:
    table = config.read_pyproject(folder).get("tool", {}).get("poetry", {})
    given = [each for each in _tables(table.get("source")) if {"name", "url"} <= each.keys()]
    for each in given:
        place = f"{files.shown(folder / 'pyproject.toml')}: a name in tool.poetry.source"
        each["name"] = config.values.convert(str, each["name"], place)
    # uv allows fewer characters in a name.
    indexes = {s["name"]: {"name": canonicalize_name(s["name"]), "url": s["url"]} for s in given}
    searched = [
        indexes[each["name"]]
        for each in given
        if each.get("priority", "primary") in ("primary", "default") and not each.get("secondary")
    ]
    sources: dict[str, list[dict[str, Any]]] = {}
    for group in (table, *_tables(list(table.get("group", {}).values()))):
        for lists in _tables([group.get("dependencies"), group.get("dev-dependencies")]):
            for name, entries in lists.items():
                for entry in _tables(entries):
                    if index := indexes.get(str(entry.get("source", ""))):
                        marker = {"marker": entry["markers"]} if "markers" in entry else {}
                        sources.setdefault(canonicalize_name(name), []).append(
                            {"index": index} | marker
                        )
    return PoetrySources(searched, sources)


def _tables(value: object) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]
