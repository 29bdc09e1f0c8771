"""Work out the requirements, overrides, constraints and options that uv resolves a flavor from."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from accelci import log
from accelci.flavors import groups, local_folders, package, stack, uv_errors
from accelci.flavors.inputs import Inputs
from accelci.flavors.planning import StackPlan
from accelci.flavors.wheelhouse import StoredWheel
from accelci_pytest.protocol import XDIST_VERSIONS

TEST_RUNNER = ("pytest>=8", f"pytest-xdist{XDIST_VERSIONS}")

Fetched = Mapping[str, StoredWheel]


@dataclass(frozen=True)
class ResolverInput:
    """What one `uv pip compile` gets, or a part of that. Parts are joined with `+`."""

    lines: Sequence[str] = ()
    args: Sequence[str | Path] = ()
    overrides: Sequence[str] = ()
    constraints: Sequence[str] = ()

    def __add__(self, other: "ResolverInput") -> "ResolverInput":
        return ResolverInput(
            [*self.lines, *other.lines],
            [*self.args, *other.args],
            [*self.overrides, *other.overrides],
            [*self.constraints, *other.constraints],
        )


def make(
    inputs: Inputs, plan: StackPlan, wheels: Fetched, bounds: Sequence[str], options: Sequence[str]
) -> ResolverInput:
    pins = _pins(inputs, plan, wheels)
    decided = {*stack.members(inputs), *pins}
    result = ResolverInput(
        lines=[*pins.values(), "jaxlib", *TEST_RUNNER, *inputs.dependencies],
        args=[*inputs.requirement_files, "--generate-hashes", *options],
        # A release of jax has to suit the project's bounds. Any other pin overrides all bounds.
        overrides=[pin for name, pin in pins.items() if name != "jax" or name in wheels],
    )
    result += _jax_and_plugins(inputs)
    result += _own_package(inputs)
    result += _dependency_groups(inputs)
    result += _from_tool_uv(inputs, decided)
    result += _from_uv_lock(inputs, decided)
    result += ResolverInput(constraints=[*bounds, *_floors(inputs, plan)])
    result += _ignoring_stack_sources(inputs, pins, result.overrides)
    return result + ResolverInput(args=local_folders.refresh_options(inputs))


def _pins(inputs: Inputs, plan: StackPlan, wheels: Fetched) -> dict[str, str]:
    """Return the requirement for each package whose wheel or release is in the plan."""
    pins = {name: f"{_with_extra(inputs, name)} @ {w.path.as_uri()}" for name, w in wheels.items()}
    for name, version in plan.releases.items():
        pins[name] = f"{_with_extra(inputs, name)}=={version}"
    return pins


def _extra_of(inputs: Inputs, name: str) -> str | None:
    packages = stack.for_accelerator(inputs)
    return {"jax": packages.extra, **packages.extras}.get(name)


def _with_extra(inputs: Inputs, name: str) -> str:
    # An override replaces the whole requirement, so it has to repeat the accelerator's extra.
    extra = _extra_of(inputs, name)
    return f"{name}[{extra}]" if extra else name


def _jax_and_plugins(inputs: Inputs) -> ResolverInput:
    jax = [] if inputs.is_jax_itself else [_with_extra(inputs, "jax")]
    # With the plugins named, uv fails at once if the index lacks one, and tries no older JAX.
    return ResolverInput(lines=[*jax, *stack.for_accelerator(inputs).plugins])


def _own_package(inputs: Inputs) -> ResolverInput:
    own = inputs.package
    if own and own.is_installed:
        extras = list(inputs.extras)
        if inputs.is_jax_itself and (extra := _extra_of(inputs, "jax")):
            extras.append(extra)
        return ResolverInput(
            lines=[own.requirement(extras)], args=[f"--no-emit-package={own.metadata.name}"]
        )
    if own and inputs.uv_project.sources:  # uv applies them only to a file that it reads itself.
        extra_options = [f"--extra={extra}" for extra in inputs.extras]
        return ResolverInput(args=[own.folder / "pyproject.toml", *extra_options])
    requirements = inputs.package_requirements()
    for requirement in requirements:
        requirement.marker = None
    return ResolverInput(lines=list(map(str, requirements)))


def _dependency_groups(inputs: Inputs) -> ResolverInput:
    folder = package.folder_of(inputs.project)
    lines: list[str] = []
    args: list[str] = []
    for group in inputs.project.settings.dependency_groups:
        if canonicalize_name(group) in groups.standard(folder):
            args += ["--group", f"{folder / 'pyproject.toml'}:{group}"]
        else:
            lines += groups.lines(inputs.groups, [group])
    return ResolverInput(lines=lines, args=args)


def _from_tool_uv(inputs: Inputs, decided: set[str]) -> ResolverInput:
    """Return the project's overrides and constraints, but none for the flavor's own packages."""
    own = inputs.uv_project
    exempt = decided | {"jax"} if inputs.is_jax_itself else decided
    named = {canonicalize_name(each.name) for each in own.overrides + own.constraints}
    for name in sorted(decided & {*named, *own.sources}):
        _say_that_the_flavor_decides(name)

    def lines(requirements: Sequence[Requirement]) -> list[str]:
        return [str(each) for each in requirements if canonicalize_name(each.name) not in exempt]

    # A source also holds where another package or a requirements file asks for the name.
    located = [Requirement(f"{name} @ {url}") for name, url in inputs.locations.items()]
    return ResolverInput(
        overrides=lines(own.overrides), constraints=lines([*own.constraints, *located])
    )


@functools.cache
def _say_that_the_flavor_decides(name: str) -> None:
    log.info(f"The flavor decides {name}, so the project's uv settings for it are left out.")


def _from_uv_lock(inputs: Inputs, decided: set[str]) -> ResolverInput:
    """Constrain packages to their versions in uv.lock, except those that the flavor decides."""
    # The flavor also decides its own dependencies, and the libraries that JAX's plugins pin.
    named = {canonicalize_name(Requirement(line).name) for line in inputs.flavor.dependencies}
    exempt, prefixes = {"jax", *decided, *named}, (*stack.accelerator_prefixes(), "nvidia-")
    return ResolverInput(
        constraints=[
            name + versions
            for name, versions in inputs.locked.items()
            if name not in exempt and not name.startswith(prefixes)
        ]
    )


def _floors(inputs: Inputs, plan: StackPlan) -> list[str]:
    """Keep uv from backtracking through years of JAX, unless the project or flavor asks for it."""
    names = ("jax", "jaxlib")
    given = [bound for name in names for bound in inputs.declared_bounds(name)]
    has_ceiling = any(bound.operator not in (">", ">=", "!=") for bound in given)
    if has_ceiling or inputs.is_jax_itself or any(map(plan.decides, names)):
        return []
    return [f"{name}>={uv_errors.DEFAULT_JAX_FLOOR}" for name in names]


def _ignoring_stack_sources(
    inputs: Inputs, pins: Mapping[str, str], overrides: Sequence[str]
) -> ResolverInput:
    """Make uv ignore the project's `sources` for JAX's own packages."""
    members = stack.members(inputs)
    if not inputs.uv_project.members:
        return ResolverInput(args=[f"--no-sources-package={name}" for name in members])
    # That option hides the workspace from uv, and an override drops a source just as well.
    overridden = {Requirement(line).name for line in overrides}
    return ResolverInput(
        overrides=[
            pins.get(name) or f"{_with_extra(inputs, name)}{inputs.declared_bounds(name)}"
            for name in (inputs.uv_project.sources.keys() & members) - overridden
        ]
    )
