"""Find out quickly whether a flavor's sources have libtpu, before anything is resolved."""

import datetime

from packaging.version import Version

from accelci.errors import AccelciError, LibtpuMissing, Unavailable
from accelci.flavors import nightly, sources, stack, uv_errors
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Lock


def require_for_flavor(inputs: Inputs, as_of: datetime.date | None) -> None:
    flavor = inputs.flavor
    offered = sources.for_flavor(inputs.project, flavor, inputs.interpreter)
    in_folder = flavor.wheels and not offered["wheels"].names().isdisjoint(stack.LIBTPU_NAMES)
    if in_folder or _has_location_of_its_own(inputs):
        return
    is_dated = flavor.jax[0].isdigit() and sources.nightly_date(Version(flavor.jax))
    if exact := stack.exact_libtpu(inputs):
        name, version = exact
        if sources.nightly_date(version):
            nightly.exact(offered["libtpu-links"], name, version)
        else:
            _require_in_index(inputs, f"{name}=={version}", as_of)
    elif flavor.libtpu == "matching" and (flavor.is_nightly or is_dated):
        nightly.by_date(offered["libtpu-links"], "libtpu")
    else:
        _require_in_index(inputs, "libtpu", as_of)


def require_for_lock(inputs: Inputs, lock: Lock) -> None:
    # A wheel from another source than the index may be cached, so its check is left to the install.
    for entry in lock.entries:
        if entry.name in stack.LIBTPU_NAMES and entry.version and entry.source is None:
            if not sources.nightly_date(entry.version):
                _require_in_index(inputs, f"{entry.name}=={entry.version}", None)


def is_in(lock: Lock) -> bool:
    return any(entry.name in stack.LIBTPU_NAMES for entry in lock.entries)


def taken_out_of(lock: Lock) -> Lock:
    return Lock(lock.header, tuple(e for e in lock.entries if e.name not in stack.LIBTPU_NAMES))


def is_offered(inputs: Inputs, requirement: str, as_of: datetime.date | None, *args: str) -> bool:
    """Tell whether uv can resolve the requirement. An unreachable or broken index raises."""
    lines = [*inputs.source_options, requirement]
    try:
        inputs.uv.compile(lines, *args, as_of=as_of, goal=f"look for {requirement}")
    except LibtpuMissing:
        return False
    except AccelciError as error:
        if not uv_errors.has_no_solution(error):
            raise
        return False
    return True


def _require_in_index(inputs: Inputs, requirement: str, as_of: datetime.date | None) -> None:
    if is_offered(inputs, requirement, as_of, "--no-deps"):
        return
    # With wrong credentials or a wrong address, uv finds no package at all.
    try:
        lines = [*inputs.source_options, "pytest"]
        inputs.uv.compile(lines, "--no-deps", as_of=as_of, goal="find any package in the index")
    except AccelciError as error:
        raise Unavailable(str(error)) from None
    raise LibtpuMissing(f"the index refuses or lacks {requirement.replace('==', ' ')}")


def _has_location_of_its_own(inputs: Inputs) -> bool:
    """Tell whether the project takes libtpu from a URL, a file or an index that it names."""
    lines = {*inputs.dependencies, *inputs.file_lines, *map(str, inputs.package_requirements())}
    located = (line for line in lines - {*inputs.source_options} if "/" in line)
    return "libtpu" in inputs.uv_project.sources or any("libtpu" in line for line in located)
