"""Read Poetry's dependency groups as standard requirements."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from accelci import log
from accelci.flavors import uv_project

_CONSTRAINT = re.compile(r"(\^|~=|~|[<>=!]=|[<>=])?\s*v?([\w.*+!-]+)")


def groups(pyproject: Mapping[str, Any], folder: Path) -> dict[str, list[object]]:
    """Return each group in the standard form: requirements and `include-group` tables."""
    table = pyproject.get("tool", {}).get("poetry", {})
    found: dict[str, list[object]] = {}
    tables = list(table.get("group", {}).items())
    if "dev-dependencies" in table:  # The older spelling of the group `dev`.
        tables.insert(0, ("dev", {"dependencies": table["dev-dependencies"]}))
    for name, group in tables:
        try:
            items: list[object] = [{"include-group": g} for g in group.get("include-groups", ())]
            for package, given in group.get("dependencies", {}).items():
                items += _requirements(package, given, folder)
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            # A project that does not use this group must still be tested.
            log.warning(f"pyproject.toml: Poetry's group {name} cannot be read: {error}")
        else:
            found.setdefault(name, []).extend(items)
    return found


def bounds(constraint: str) -> str:
    """Translate a Poetry constraint into a standard version specifier."""
    parts = []
    # A specifier has no `||`, so keep the last alternative, which is usually the newest.
    for operator, version in _CONSTRAINT.findall(constraint.rpartition("|")[2]):
        numbers = [int(n) for n in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]
        if operator in ("^", "~"):
            first_nonzero = next((i for i, n in enumerate(numbers) if n), len(numbers) - 1)
            fixed = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
            limit = [*numbers[:fixed], numbers[fixed] + 1]
            parts += [f">={version}", f"<{'.'.join(map(str, limit))}"]
        elif version != "*":
            parts.append(f"{'==' if operator in ('', '=') else operator}{version}")
    return ",".join(parts)


def _requirements(name: str, given: Any, folder: Path) -> Iterator[str]:
    for each in given if isinstance(given, list) else [given]:
        table = {"version": each} if isinstance(each, str) else dict(each)
        if "path" in table:
            table["path"] = (folder / table["path"]).resolve()
        extras = f"[{','.join(table['extras'])}]" if table.get("extras") else ""
        url = uv_project.url_of(table)
        url_or_bounds = f" @ {url}" if url else bounds(table.get("version", ""))
        text = f"{name}{extras}{url_or_bounds}"
        pythons = list(map(_python_marker, re.split(r"\|+", table.get("python", ""))))
        markers = [f"({' or '.join(pythons)})"] if all(pythons) else []
        if "platform" in table:
            markers.append(f"sys_platform == '{table['platform']}'")
        if "markers" in table:
            markers.append(f"({table['markers']})")
        yield str(Requirement(f"{text} ; {' and '.join(markers)}" if markers else text))


def _python_marker(constraint: str) -> str:
    """Translate a `python` constraint into a marker. Poetry's "3.12" means any 3.12.x."""
    return " and ".join(
        f"python{'_full' if each.version.count('.') > 1 else ''}_version "
        f"{each.operator} '{each.version}'"
        for each in sorted(SpecifierSet(bounds(constraint)), key=str)
    )
