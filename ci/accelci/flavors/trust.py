"""Refuse an untrusted lock that has sources or packages which the project does not ask for."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelci import redact
from accelci.errors import UsageError
from accelci.flavors import completeness, stack, uv_project, uv_settings
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Lock
from accelci.flavors.resolver_input import TEST_RUNNER

_REMEDY = "If you trust where the record came from, pass --trust."


def _declared(inputs: Inputs) -> Iterator[str]:
    yield from (*inputs.dependencies, *inputs.file_lines, *map(str, inputs.package_requirements()))
    yield from map(str, (*inputs.uv_project.overrides, *inputs.uv_project.constraints))
    yield from uv_settings.added_requirements(inputs.uv_project.settings)
    for group in inputs.groups.values():
        if isinstance(group, list):
            yield from (item for item in group if isinstance(item, str))


def _address(requirement: str, root: Path) -> str:
    """Return where a requirement comes from, without the revision that the lock pins."""
    text = re.sub(r"^(-e\s+)?([\w.\[\],-]+\s*@\s*)?", "", redact.urls(requirement))
    text = re.sub(r"\[[\w, -]*\]$", "", text.partition(" ;")[0].strip())
    if text.startswith("file://"):
        return os.path.normpath(unquote(urlsplit(text).path))
    if "://" not in text:
        return os.path.normpath(root / text)
    return re.sub(r"@[^/@]*$", "", text.partition("#")[0]).rstrip("/")


def check_sources(lock: Lock, inputs: Inputs) -> None:
    root, own = inputs.project.root, inputs.uv_project
    urls = [uv_project.url_of(source) for each in own.sources.values() for source in each]
    # A plain name is no source, even if a folder has that name.
    named = [line for line in _declared(inputs) if re.search(r"/|^(-e\s+)?\.|^-e\s", line)]
    configured = {
        _address(line, root) for line in (*named, *filter(None, urls), *inputs.locations.values())
    }
    for entry in lock.entries:
        if entry.path:
            address = os.path.normpath(root / entry.path.location)
        else:
            address = _address(entry.for_uv().partition(" --hash=")[0], root)
        if entry.is_direct and address not in configured:
            raise UsageError(
                f"The record installs {entry.requirement}, a source that this project does not "
                f"name. {_REMEDY}"
            )


def check_packages(lock: Lock, inputs: Inputs) -> None:
    """Delete the venv and fail if it holds a package that the project does not need.

    Call this before the venv's Python runs, since a wheel can run code at its start-up.
    """
    venv, installed = inputs.interpreter.path.parents[1], completeness.distributions(inputs)
    wanted = [*_declared(inputs), *stack.members(inputs), *TEST_RUNNER, "libtpu-nightly"]
    wanted += [entry.name for entry in lock.entries if entry.name and entry.source == "wheels"]
    # The project and its siblings come from folders of this checkout.
    wanted += [
        n for n, d in installed.items() if '"dir_info"' in (d.read_text("direct_url.json") or "")
    ]
    reached = set()
    while wanted:
        with contextlib.suppress(InvalidRequirement):
            name = canonicalize_name(Requirement(wanted.pop()).name)
            if name in installed and name not in reached:
                reached.add(name)
                wanted += installed[name].requires or []
    if unneeded := sorted(installed.keys() - reached):
        shutil.rmtree(venv)
        raise UsageError(
            f"The record installs {', '.join(unneeded)}, which this project does not need. "
            + _REMEDY
        )
