"""This module fetches a flavor's wheels, and resolves them with the project's needs into a lock."""

import dataclasses
import datetime
import functools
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
from accelci.accelerators import ACCELERATORS
from accelci.errors import AccelciError, LibtpuMissing
from accelci.flavors import (
    groups,
    libtpu,
    local_folders,
    lockfile,
    oldest,
    origins,
    own_indexes,
    package,
    planning,
    stack,
    uv_errors,
    uv_lock,
    verify,
)
from accelci.flavors.inputs import Inputs, has_lower_bound
from accelci.flavors.lockfile import Entry, Lock
from accelci.flavors.planning import StackPlan
from accelci.flavors.wheelhouse import StoredWheel, Wheelhouse
from accelci_pytest.protocol import XDIST_VERSIONS

TEST_RUNNER = ("pytest>=8", f"pytest-xdist{XDIST_VERSIONS}")
_EXTRA_INDEX_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "PIP_EXTRA_INDEX_URL")

Fetched = Mapping[str, StoredWheel]


def resolve(inputs: Inputs, as_of: datetime.date | None) -> Lock:
    ignored = next(filter(os.environ.get, _EXTRA_INDEX_VARIABLES), None)
    if ignored and not inputs.project.settings.extra_indexes:
        log.info(f"{ignored} is ignored. If the project needs it, set extra-indexes.")
    plan = planning.make(inputs, as_of)
    house = Wheelhouse(inputs.project.cache_dir)
    wheels = {name: house.store(offer.source, offer.wheel) for name, offer in plan.wheels.items()}
    if plan.awaits_oldest_libtpu:
        plan = plan.with_libtpu(_oldest_libtpu(inputs, plan, wheels, as_of))
    lock = _with_libtpu_if_any(inputs, plan, wheels, as_of)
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


def _with_libtpu_if_any(
    inputs: Inputs, plan: StackPlan, wheels: Fetched, as_of: datetime.date | None
) -> Lock:
    """Choose JAX first. Left to itself, uv would try ever older ones until one has its libtpu."""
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
    """Keep the flavor's JAX, and the test runner unless the project itself asks for it."""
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
        # An unreleased JAX may pin a libtpu that is not out yet, so we read the pin.
        from_checkout = inputs.package.metadata if inputs.package and inputs.is_jax_itself else None
        pin = oldest.pin_in(from_checkout or wheels["jax"].metadata(), inputs)
        versions = _compile(_without_libtpu(inputs), plan, wheels, as_of).versions
    else:
        versions = _with_libtpu_if_any(inputs, plan, wheels, as_of).versions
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
    settings, own, packages = inputs.project.settings, inputs.package, stack.for_accelerator(inputs)
    # An override replaces the whole requirement, so it has to repeat the extras.
    extras = {"jax": packages.extra, **packages.extras}
    excluded = [*excluded, *stack.left_out(inputs)]

    def named(name: str) -> str:
        return f"{name}[{extras[name]}]" if extras.get(name) else name

    pins = {name: f"{named(name)} @ {w.path.as_uri()}" for name, w in wheels.items()}
    pins |= {name: f"{named(name)}=={version}" for name, version in plan.releases.items()}
    # A release of jax has to suit the project's bounds. All else overrides what pins it.
    overrides = [pin for name, pin in pins.items() if name != "jax" or name in wheels]
    lines = [*pins.values(), "jaxlib", *TEST_RUNNER, *inputs.dependencies]
    args: list[str | Path] = [*inputs.requirement_files, "--generate-hashes", *options]
    if not inputs.is_jax_itself:
        lines.append(named("jax"))
    # If the index lacks a plugin, uv then says so at once, and does not try an older JAX.
    lines += packages.plugins
    if own and own.is_installed:
        accelerator = filter(None, [extras["jax"]] if inputs.is_jax_itself else [])
        lines.append(own.requirement([*inputs.extras, *accelerator]))
        args.append(f"--no-emit-package={own.metadata.name}")
    elif own and inputs.uv_project.sources:  # uv applies them only to a file that it reads itself.
        args += [own.folder / "pyproject.toml", *(f"--extra={extra}" for extra in inputs.extras)]
    else:
        for requirement in inputs.package_requirements():
            requirement.marker = None
            lines.append(str(requirement))
    folder = package.folder_of(inputs.project)
    for group in settings.dependency_groups:
        if canonicalize_name(group) in groups.standard(folder):
            args += ["--group", f"{folder / 'pyproject.toml'}:{group}"]
        else:
            lines += groups.lines(inputs.groups, [group])
    own_overrides, constraints = _from_tool_uv(inputs, {*stack.members(inputs), *pins})
    overrides += own_overrides
    constraints += _from_uv_lock(inputs, {*stack.members(inputs), *pins})
    constraints += [*bounds, *_floors(inputs, plan)]
    if not inputs.uv_project.members:
        args += [f"--no-sources-package={name}" for name in stack.members(inputs)]
    else:  # That option hides the workspace from uv, and an override drops a source just as well.
        overridden = {Requirement(line).name for line in overrides}
        for name in (inputs.uv_project.sources.keys() & stack.members(inputs)) - overridden:
            declared = SpecifierSet(",".join(str(r.specifier) for r in inputs.declared(name)))
            overrides.append(pins.get(name) or f"{named(name)}{declared}")

    args += local_folders.refresh_options(inputs)

    lists = {"overrides": overrides, "constraints": constraints, "excludes": excluded}
    ties = {name: index for name, index in inputs.ties.items() if name not in pins}
    goal = f"resolve the flavor {inputs.flavor_name} for {inputs.interpreter}"
    output, tied = own_indexes.resolve(
        inputs.uv,
        ties,
        lines,
        [*args, "--emit-index-annotation"],
        lists,
        as_of,
        goal,
        inputs.constraint_lines,
    )
    text = _with_relative_paths(output, inputs.project.root, {*wheels, *tied})
    found = origins.noted(lockfile.parse(text, "uv's output").entries, output, inputs)
    entries = (tied.get(entry.name or "") or _portable(entry, wheels) for entry in found)
    header = {
        "flavor": inputs.flavor_name,
        "accelerator": inputs.accelerator.name,
        "python": inputs.interpreter.version,
        "platform": inputs.interpreter.platform,
        "inputs": inputs.digest,
        "uv-settings": inputs.uv_digest,
    }
    return Lock(header, tuple(entries))


def _floors(inputs: Inputs, plan: StackPlan) -> list[str]:
    """Keep uv from going back through years of JAX, unless the project or flavor points there."""
    names = ("jax", "jaxlib")
    given = [bound for name in names for r in inputs.declared(name) for bound in r.specifier]
    has_ceiling = any(bound.operator not in (">", ">=", "!=") for bound in given)
    if has_ceiling or inputs.is_jax_itself or any(map(plan.decides, names)):
        return []
    return [f"{name}>={uv_errors.OLDEST_JAX_UNASKED}" for name in names]


def _from_tool_uv(inputs: Inputs, of_flavor: set[str]) -> tuple[list[str], list[str]]:
    """Return the project's overrides and constraints, but none for the flavor's own packages."""
    own = inputs.uv_project
    left_alone = of_flavor | ({"jax"} if inputs.is_jax_itself else set())
    named = {canonicalize_name(each.name) for each in own.overrides + own.constraints}
    for name in sorted(of_flavor & {*named, *own.sources}):
        _say_that_the_flavor_decides(name)
    # A source also holds where another package or a requirements file asks for the name.
    located = [Requirement(f"{name} @ {url}") for name, url in inputs.locations.items()]
    overrides, constraints = (
        [str(each) for each in given if canonicalize_name(each.name) not in left_alone]
        for given in (own.overrides, [*own.constraints, *located])
    )
    return overrides, constraints


@functools.cache
def _say_that_the_flavor_decides(name: str) -> None:
    log.info(f"The flavor decides {name}, so the project's uv settings for it are left out.")


def _from_uv_lock(inputs: Inputs, of_flavor: set[str]) -> list[str]:
    """The flavor also decides its own dependencies, and the libraries that JAX's plugins pin."""
    named = {canonicalize_name(Requirement(line).name) for line in inputs.flavor.dependencies}
    plugins = tuple(a.package_prefix for a in ACCELERATORS.values() if a.package_prefix)
    return [
        name + versions
        for name, versions in inputs.locked.items()
        if name not in {"jax", *of_flavor, *named} and not name.startswith((*plugins, "nvidia-"))
    ]


def _with_relative_paths(text: str, root: Path, temporary: Collection[str]) -> str:
    """Write the sibling packages of a monorepo so that the lock works in another checkout."""

    def relative(match: re.Match[str]) -> str:
        path = os.path.relpath(unquote(match[3]), root)
        return match[0] if match[2] in temporary else f"{match[1] or ''}./{path}"

    return re.sub(r"^(-e )?(?:([\w.-]+) @ )?file://(/\S+)", relative, text, flags=re.M)


def _portable(entry: Entry, wheels: Fetched) -> Entry:
    """Write a wheel from our cache as a pin and the kind of source that has it."""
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
