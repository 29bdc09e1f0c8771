"""Choose the versions of JAX's own packages from listings, without downloading a wheel."""

import dataclasses
import datetime
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from accelci import config
from accelci.errors import Unavailable, UsageError
from accelci.flavors import nightly, sources, stack
from accelci.flavors.inputs import Inputs, has_lower_bound


class WheelAtSource(NamedTuple):
    source: sources.Source
    wheel: sources.Wheel


@dataclass(frozen=True)
class StackPlan:
    """The wheels and releases that the flavor decides. The resolver chooses all other packages."""

    wheels: Mapping[str, WheelAtSource]
    releases: Mapping[str, Version]
    # The oldest supported libtpu depends on jaxlib's date, which only a first resolution gives.
    awaits_oldest_libtpu: bool

    def decides(self, name: str) -> bool:
        return name in self.wheels or name in self.releases

    def with_libtpu(self, version: Version) -> "StackPlan":
        releases = {**self.releases, "libtpu": version}
        return dataclasses.replace(self, releases=releases, awaits_oldest_libtpu=False)


def make(inputs: Inputs, as_of: datetime.date | None) -> StackPlan:
    flavor, names = inputs.flavor, stack.members(inputs)
    chooses_libtpu = config.uses_libtpu(inputs.accelerator) and flavor.libtpu != "matching"
    if chooses_libtpu and "libtpu" not in names:
        raise Unavailable(
            f"{inputs.flavor_name} chooses a libtpu, which has no wheels for "
            f"{inputs.interpreter.platform}. Run it on x86-64 Linux."
        )
    offered = sources.for_flavor(inputs.project, flavor, inputs.interpreter)
    wheels: dict[str, WheelAtSource] = {}
    releases: dict[str, Version] = {}
    for wheel in _local_wheels(offered["wheels"], inputs) if flavor.wheels else ():
        wheels[wheel.name] = WheelAtSource(offered["wheels"], wheel)
    for name, version in _fixed_versions(inputs, as_of).items():
        if name in wheels:
            continue
        if sources.nightly_date(version):
            source = offered[sources.nightly_source_kind(name)]
            wheels[name] = WheelAtSource(source, nightly.exact(source, name, version))
        else:
            releases[name] = version

    decided = {name.removesuffix("-nightly") for name in (*wheels, *releases)}
    awaits_oldest = flavor.libtpu == "oldest" and "libtpu" in names and "libtpu" not in decided
    if awaits_oldest:
        decided.add("libtpu")
    undecided = {n: offered[sources.nightly_source_kind(n)] for n in names if n not in decided}
    for name, wheel in _nightlies(inputs, undecided, as_of).items():
        wheels[name] = WheelAtSource(undecided[name], wheel)
    return StackPlan(wheels, releases, awaits_oldest)


def _fixed_versions(inputs: Inputs, as_of: datetime.date | None) -> dict[str, Version]:
    versions, first = stack.exact_versions(inputs), stack.members(inputs)[0]
    if inputs.flavor.jax == "lowest":
        versions.setdefault(first, _lowest(inputs, first, as_of))
    if "jaxlib" in versions:  # JAX drops a plugin of another version with only a warning.
        versions |= dict.fromkeys(stack.for_accelerator(inputs).plugins, versions["jaxlib"])
    return versions


def _nightlies(
    inputs: Inputs, wanted: dict[str, sources.Source], as_of: datetime.date | None
) -> dict[str, sources.Wheel]:
    flavor = inputs.flavor
    date = flavor.nightly_date
    if flavor.jax[0].isdigit():
        date = sources.nightly_date(Version(flavor.jax))
    if wanted and date:
        return nightly.on_date(wanted, date)
    if wanted and flavor.is_nightly:
        today = as_of or datetime.datetime.now(datetime.timezone.utc).date()
        return nightly.newest(wanted, today, inputs.project.settings.nightly_max_age_days)
    return {}


def _local_wheels(source: sources.Source, inputs: Inputs) -> list[sources.Wheel]:
    own = inputs.package.metadata.name if inputs.package and inputs.package.is_installed else None
    prefixes = stack.accelerator_prefixes()
    chosen: dict[str, sources.Wheel] = {}
    for wheel in source.wheels():
        for_other_accelerator = wheel.name.startswith(prefixes) and (
            wheel.name.removesuffix("-nightly") not in stack.members(inputs)
        )
        if wheel.name == own or for_other_accelerator:
            continue
        if wheel.name in chosen and chosen[wheel.name].version != wheel.version:
            raise UsageError(
                f"{source} holds both {chosen[wheel.name].filename} and {wheel.filename}. Keep one."
            )
        chosen[wheel.name] = wheel
    if not chosen:
        raise UsageError(f"{source} holds no wheel for {inputs.interpreter}. {source.remedy}")
    # A jaxlib built for another Python must not be quietly replaced by the release.
    if unfit := (source.names() & set(stack.members(inputs))) - chosen.keys():
        raise UsageError(f"{source} holds {min(unfit)}, but not for {inputs.interpreter}.")
    return list(chosen.values())


def _lowest(inputs: Inputs, name: str, as_of: datetime.date | None) -> Version:
    bounds = inputs.declared_bounds(name)
    if not any(has_lower_bound(r) and not r.url for r in inputs.declared(name)):
        raise UsageError(
            f'The flavor {inputs.flavor_name} has jax = "lowest", but the project gives {name} no '
            f'lower bound. Add one, such as "{name}>=0.7", to its dependencies.'
        )
    goal = f"find the lowest {name}{bounds}"
    return inputs.uv.pick(f"{name}{bounds}", "--resolution=lowest-direct", as_of=as_of, goal=goal)
