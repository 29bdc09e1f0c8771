"""Fetch a flavor's wheels, and resolve them with the project's requirements into a lock."""

import dataclasses
import datetime
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from accelci import log
from accelci.errors import AccelciError, LibtpuMissing
from accelci.flavors import (
    libtpu,
    lockfile,
    oldest,
    origins,
    own_indexes,
    planning,
    resolver_input,
    stack,
    uv_errors,
    uv_lock,
    verify,
)
from accelci.flavors.inputs import Inputs, has_lower_bound
from accelci.flavors.lockfile import Entry, Lock
from accelci.flavors.planning import StackPlan
from accelci.flavors.resolver_input import TEST_RUNNER, Fetched
from accelci.flavors.wheelhouse import Wheelhouse

_EXTRA_INDEX_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL")


def resolve(inputs: Inputs, as_of: datetime.date | None) -> Lock:
    ignored = next(filter(os.environ.get, _EXTRA_INDEX_VARIABLES), None)
    if ignored and not inputs.project.settings.extra_indexes:
        log.info(f"{ignored} is ignored. If the project needs it, set extra-indexes.")
    plan = planning.make(inputs, as_of)
    house = Wheelhouse(inputs.project.cache_dir)
    wheels = {name: house.store(offer.source, offer.wheel) for name, offer in plan.wheels.items()}
    if plan.awaits_oldest_libtpu:
        plan = plan.with_libtpu(_oldest_libtpu(inputs, plan, wheels, as_of))
    lock = _resolve_jax_first(inputs, plan, wheels, as_of)
    if inputs.flavor.takes_lowest:
        lock = _with_lowest_versions(inputs, plan, wheels, as_of, lock)
    if inputs.locked:
        uv_lock.refuse_other_files(inputs.uv_project.root, lock.entries, inputs.uv.addresses)
    verify.lock_is_of_flavor(lock, inputs, "The resolved environment")
    if inputs.flavor.jax == "latest" and not inputs.flavor.is_nightly:
        name = stack.members(inputs)[0]
        if not plan.decides(name):
            _say_if_held_back(inputs, lock, name, as_of)
    return lock


def _resolve_jax_first(
    inputs: Inputs, plan: StackPlan, wheels: Fetched, as_of: datetime.date | None
) -> Lock:
    """Resolve without libtpu to fix JAX's version, and then with libtpu if the venv needs it.

    In a single pass, uv would try ever older JAX releases until it found the libtpu of one.
    """
    if "libtpu-nightly" in wheels:
        return _compile(inputs, plan, wheels, as_of, excluded=["libtpu"])
    if "libtpu" not in stack.members(inputs) or plan.decides("libtpu"):
        return _compile(inputs, plan, wheels, as_of)
    name = stack.members(inputs)[0]
    version = _compile(_without_libtpu(inputs), plan, wheels, as_of).versions[name]
    try:
        return _compile(inputs, plan, wheels, as_of, bounds=[f"{name}>={version.public}"])
    except AccelciError as error:
        if not uv_errors.has_no_solution(error):
            raise
    is_release = name == "jax" and name not in wheels
    is_there = is_release and libtpu.is_offered(inputs, f"jax[tpu]=={version}", as_of)
    if not (is_there or inputs.declared("libtpu")):
        raise LibtpuMissing(f"the index has none for {name} {version}")
    return _compile(inputs, plan, wheels, as_of)  # The project's own pin of libtpu holds JAX back.


def _with_lowest_versions(
    inputs: Inputs, plan: StackPlan, wheels: Fetched, as_of: datetime.date | None, newest: Lock
) -> Lock:
    """Resolve again for the lowest versions.

    JAX stays as in `newest`, and so does the test runner unless the project itself requires it.
    """
    runner = [name for line in TEST_RUNNER if not inputs.declared(name := Requirement(line).name)]
    names = ("jax", *stack.members(inputs), *runner)
    kept = [name for name in names if name in newest.versions and not plan.decides(name)]
    _warn_of_missing_lower_bounds(inputs, {*names, *(Requirement(r).name for r in TEST_RUNNER)})
    return _compile(
        inputs,
        plan,
        wheels,
        as_of,
        excluded=["libtpu"] if "libtpu-nightly" in wheels else [],
        bounds=[f"{name}=={newest.versions[name]}" for name in kept],
        options=[f"--resolution={inputs.flavor.resolution}"],
    )


def _warn_of_missing_lower_bounds(inputs: Inputs, exempt: set[str]) -> None:
    direct = inputs.direct_requirements()
    bounded = {canonicalize_name(each.name) for each in direct if has_lower_bound(each)}
    unbounded = {canonicalize_name(each.name) for each in direct} - bounded
    if names := sorted(unbounded - exempt - inputs.locations.keys()):
        log.warning(
            f"The project gives no lower bound for {', '.join(names)}, so the flavor "
            f"{inputs.flavor_name} goes back to releases that may be years old and not build. "
            "Add bounds to the project, or to the flavor's `dependencies`."
        )


def _without_libtpu(inputs: Inputs) -> Inputs:
    return dataclasses.replace(inputs, has_libtpu=False)


def _oldest_libtpu(
    inputs: Inputs, plan: StackPlan, wheels: Fetched, as_of: datetime.date | None
) -> Version:
    if "jax" in wheels or inputs.is_jax_itself:
        # An unreleased JAX may pin a libtpu that is not out yet, so the pin is only read.
        from_checkout = inputs.package.metadata if inputs.package and inputs.is_jax_itself else None
        pin = oldest.pin_in(from_checkout or wheels["jax"].metadata(), inputs)
        versions = _compile(_without_libtpu(inputs), plan, wheels, as_of).versions
    else:
        versions = _resolve_jax_first(inputs, plan, wheels, as_of).versions
        pin = SpecifierSet(f"=={versions['libtpu']}" if "libtpu" in versions else "")
    return oldest.choose(inputs, versions["jaxlib"], pin)


def _compile(
    inputs: Inputs,
    plan: StackPlan,
    wheels: Fetched,
    as_of: datetime.date | None,
    *,
    excluded: Sequence[str] = (),
    bounds: Sequence[str] = (),
    options: Sequence[str] = (),
) -> Lock:
    given = resolver_input.make(inputs, plan, wheels, bounds, options)
    lists = {
        "overrides": given.overrides,
        "constraints": given.constraints,
        "excludes": [*excluded, *stack.left_out(inputs)],
    }
    ties = {name: index for name, index in inputs.ties.items() if not plan.decides(name)}
    goal = f"resolve the flavor {inputs.flavor_name} for {inputs.interpreter}"
    args = [*given.args, "--emit-index-annotation"]
    output, tied = own_indexes.resolve(
        inputs.uv, ties, given.lines, args, lists, as_of, goal, inputs.constraint_lines
    )
    return Lock(_header(inputs), _entries(output, inputs, wheels, tied))


def _header(inputs: Inputs) -> dict[str, str]:
    return {
        "flavor": inputs.flavor_name,
        "accelerator": inputs.accelerator.name,
        "python": inputs.interpreter.version,
        "platform": inputs.interpreter.platform,
        "inputs": inputs.digest,
        "uv-settings": inputs.uv_digest,
    }


def _entries(
    output: str, inputs: Inputs, wheels: Fetched, tied: Mapping[str, Entry]
) -> tuple[Entry, ...]:
    """Turn uv's output into entries that also work on another machine."""
    text = _with_relative_paths(output, inputs.project.root, {*wheels, *tied})
    found = origins.noted(lockfile.parse(text, "uv's output").entries, output, inputs)
    return tuple(tied.get(entry.name or "") or _portable(entry, wheels) for entry in found)


def _with_relative_paths(text: str, root: Path, temporary: Collection[str]) -> str:
    """Make the paths of local packages relative, so that the lock works in another checkout."""

    def relative(match: re.Match[str]) -> str:
        path = os.path.relpath(unquote(match[3]), root)
        return match[0] if match[2] in temporary else f"{match[1] or ''}./{path}"

    return re.sub(r"^(-e )?(?:([\w.-]+) @ )?file://(/\S+)", relative, text, flags=re.M)


def _portable(entry: Entry, wheels: Fetched) -> Entry:
    """Replace the path of a cached wheel by its version, its hash and its kind of source."""
    if entry.name is None or entry.name not in wheels:
        return entry
    stored = wheels[entry.name]
    version, hashes = stored.wheel.version, (f"sha256:{stored.sha256}",)
    return Entry(f"{entry.name}=={version}", entry.name, version, hashes, stored.source)


def _say_if_held_back(inputs: Inputs, lock: Lock, name: str, as_of: datetime.date | None) -> None:
    got, goal = lock.versions[name], f"find the newest {name}"
    try:
        newest = inputs.uv.pick("jax", "--python-version=3.99", as_of=as_of, goal=goal)
        usable = inputs.uv.pick(name, as_of=as_of, goal=goal) if got < newest else newest
    except AccelciError as error:
        log.warning(str(error))
        return
    if got < usable:
        whose = "requirements or its uv.lock" if inputs.locked else "requirements"
        log.warning(f"The project's {whose} hold {name} back at {got}; {usable} is out.")
    if usable < newest:
        log.warning(
            f"Python {inputs.interpreter.version} holds {name} back at {usable}; {newest} is out. "
            "Choose a newer Python with nox's --force-python or the `python` setting."
        )
