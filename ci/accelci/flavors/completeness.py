"""Check that a venv meets the project's requirements, and those of its installed packages."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelci.flavors import package, stack, uv_settings
from accelci.flavors.inputs import Inputs
from accelci.flavors.resolver_input import TEST_RUNNER


def distributions(inputs: Inputs) -> dict[str, metadata.Distribution]:
    """Read what the venv holds, without running its Python."""
    folders = list(map(str, inputs.interpreter.path.parents[1].glob("lib/*/site-packages")))
    return {canonicalize_name(found.name): found for found in metadata.distributions(path=folders)}


def unmet(inputs: Inputs) -> list[str]:
    """List the requirements that the venv does not meet. `verify` checks JAX's own packages."""
    installed, interpreter = distributions(inputs), inputs.interpreter
    lines = [*inputs.dependencies, *inputs.required_lines, *inputs.group_lines()]
    pending = [*inputs.package_requirements(), *inputs.applicable([*lines, *TEST_RUNNER])]
    pending += map(Requirement, installed)
    if extra := stack.for_accelerator(inputs).extra:
        pending.append(Requirement(f"jax[{extra}]"))
    members = {*stack.members(inputs), *stack.left_out(inputs), "jax"}
    # The flavor, an override or a URL sets these packages' versions, whatever others require.
    chosen = {*members, *(canonicalize_name(each.name) for each in inputs.uv_project.overrides)}
    chosen |= {name for name, found in installed.items() if found.read_text("direct_url.json")}
    problems, seen = list(_absent_folders(lines, installed.values(), inputs)), set()
    while pending:
        requirement = pending.pop()
        requirement.marker = None
        name = canonicalize_name(requirement.name)
        if (found := installed.get(name)) is None:
            if name not in members and not _is_dropped(name, inputs):
                problems.append(str(requirement))
        elif name not in chosen and not requirement.specifier.contains(found.version, True):
            problems.append(f"{requirement} (it has {found.version})")
        elif (key := (name, frozenset(requirement.extras))) not in seen:
            seen.add(key)
            needs = package.Metadata(name, tuple(_needs_of(found, inputs)), ())
            pending += needs.requirements(interpreter, requirement.extras)
    return sorted(set(problems))


def _needs_of(found: metadata.Distribution, inputs: Inputs) -> list[str]:
    """List a package's requirements as the project's uv settings have changed them."""

    def entries(key: str) -> Iterator[dict[str, Any]]:
        for entry in uv_settings.scoped(inputs.uv_project.settings, key):
            subject = entry.get("package", entry)
            is_same = canonicalize_name(subject["name"]) == canonicalize_name(found.name)
            if is_same and Version(subject.get("version", found.version)) == Version(found.version):
                yield entry

    stated = (entry.get("requires-dist", []) for entry in entries("dependency-metadata"))
    needs = next(stated, found.requires or [])
    added = [line for entry in entries("override-dependencies") for line in entry["dependencies"]]
    excluded = [line for entry in entries("exclude-dependencies") for line in entry["dependencies"]]
    replaced = {canonicalize_name(Requirement(line).name) for line in added + excluded}
    return [n for n in needs if canonicalize_name(Requirement(n).name) not in replaced] + added


def _is_dropped(name: str, inputs: Inputs) -> bool:
    """Tell whether uv leaves a package out: virtual, excluded, or overridden by a false marker."""
    if (url := inputs.locations.get(name, "")).startswith("file://"):
        if inputs.uv_project.is_virtual(Path(unquote(urlsplit(url).path))):
            return True
    excluded = inputs.uv_project.settings.get("exclude-dependencies", ())
    if name in [canonicalize_name(each) for each in excluded if isinstance(each, str)]:
        return True
    overrides = [o for o in inputs.uv_project.overrides if canonicalize_name(o.name) == name]
    return bool(overrides) and not inputs.applicable(map(str, overrides))


def _absent_folders(
    lines: Iterable[str], installed: Iterable[metadata.Distribution], inputs: Inputs
) -> Iterator[str]:
    origins = (json.loads(found.read_text("direct_url.json") or "{}") for found in installed)
    paths = {os.path.realpath(unquote(urlsplit(o["url"]).path)) for o in origins if "url" in o}
    for line in lines:
        match = re.fullmatch(r"(?:-e\s+)?([./][^;\[]*)(\[.*\])?", line)
        if match and os.path.realpath(inputs.project.root / match[1]) not in paths:
            yield line
