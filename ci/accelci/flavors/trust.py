"""This module keeps a lock from elsewhere to the sources and packages that the project asks for."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from accelci import redact
from accelci.errors import UsageError
from accelci.flavors import resolve, stack
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Lock

_REMEDY = "If you trust where the record came from, pass --trust."


def _declared(inputs: Inputs) -> Iterator[str]:
    yield from (*inputs.dependencies, *inputs.file_lines, *map(str, inputs.package_requirements()))
    for group in inputs.groups.values():
        yield from (
            (item for item in group if isinstance(item, str)) if isinstance(group, list) else ()
        )


def _address(requirement: str) -> str:
    """Return where a requirement comes from, without the revision that the lock pins."""
    text = re.sub(r"^(-e\s+)?([\w.\[\],-]+\s*@\s*)?", "", redact.urls(requirement)).partition(" ;")[
        0
    ]
    return re.sub(r"@[^/@]*$|#.*", "", text).removeprefix("./").rstrip("/")


def check_sources(lock: Lock, inputs: Inputs) -> None:
    configured = set(map(_address, _declared(inputs)))
    for entry in lock.entries:
        if entry.is_direct and _address(entry.requirement) not in configured:
            raise UsageError(
                f"The record installs {entry.requirement}, a source that this project does not "
                f"name. {_REMEDY}"
            )


def check_packages(lock: Lock, inputs: Inputs) -> None:
    """Refuse strange packages before the venv's Python runs, since a wheel can hook it."""
    venv = inputs.interpreter.path.parents[1]
    folders = list(map(str, venv.glob("lib/*/site-packages")))
    installed = {canonicalize_name(d.name): d for d in metadata.distributions(path=folders)}
    wanted = [*_declared(inputs), *stack.members(inputs), *resolve.TEST_RUNNER, "libtpu-nightly"]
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
    if strangers := sorted(installed.keys() - reached):
        shutil.rmtree(venv)
        raise UsageError(
            f"The record installs {', '.join(strangers)}, which this project does not need. "
            + _REMEDY
        )
