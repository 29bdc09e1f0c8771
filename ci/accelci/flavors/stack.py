"""What a flavor means for JAX's own packages: which come as wheels, and which as releases."""

import datetime
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelci.errors import Unavailable, UsageError
from accelci.flavors import nightly, sources
from accelci.flavors.inputs import Inputs
from accelci.flavors.wheelhouse import StoredWheel, Wheelhouse


@dataclass
class Stack:
    """The packages that the flavor decides. The resolver chooses the others."""

    wheels: dict[str, StoredWheel] = field(default_factory=dict)
    releases: dict[str, Version] = field(default_factory=dict)
    excluded: set[str] = field(default_factory=set)

    def decides(self, name: str) -> bool:
        return name in self.wheels or name in self.releases or name in self.excluded


def members(inputs: Inputs) -> list[str]:
    names = ["jaxlib"] if inputs.is_jax_itself else ["jax", "jaxlib"]
    return names + ["libtpu"] * (extra(inputs) == "tpu") + plugins(inputs)


def plugins(inputs: Inputs) -> list[str]:
    if inputs.accelerator != "cuda":
        return []
    return [f"jax-cuda{inputs.project.settings.cuda_version}-{part}" for part in ("plugin", "pjrt")]


def extra(inputs: Inputs) -> str:
    """The extra of `jax` that brings the accelerator's packages."""
    if inputs.accelerator == "cuda":
        return f"cuda{inputs.project.settings.cuda_version}"
    return "tpu" if inputs.accelerator == "tpu" and inputs.interpreter.has_libtpu_wheels else ""


def exact_libtpu(inputs: Inputs) -> tuple[str, Version] | None:
    settings, wanted = inputs.project.settings, inputs.flavor.libtpu
    if wanted != "oldest":
        return None if wanted == "matching" else ("libtpu", Version(wanted))
    if settings.oldest_libtpu_date:
        return "libtpu-nightly", Version(f"0.1.dev{settings.oldest_libtpu_date:%Y%m%d}")
    version = settings.oldest_libtpu_version
    return ("libtpu", Version(version)) if version else None


def exact_versions(inputs: Inputs) -> dict[str, Version]:
    """The versions that config spells out."""
    flavor, versions = inputs.flavor, {}
    if flavor.jax[0].isdigit():
        versions[members(inputs)[0]] = Version(flavor.jax)
    if flavor.jaxlib != "matching":
        versions["jaxlib"] = Version(flavor.jaxlib)
    if inputs.accelerator == "tpu" and (libtpu := exact_libtpu(inputs)):
        versions[libtpu[0]] = libtpu[1]
    return versions


def choose(inputs: Inputs, as_of: datetime.date | None) -> Stack:
    flavor, names = inputs.flavor, members(inputs)
    if inputs.accelerator == "tpu" and flavor.libtpu != "matching" and "libtpu" not in names:
        raise Unavailable(
            f"{inputs.flavor_name} chooses a libtpu, which has no wheels for "
            f"{inputs.interpreter.platform}. Run it on x86-64 Linux."
        )
    offered = sources.for_flavor(inputs.project, flavor, inputs.interpreter)
    house = Wheelhouse(inputs.project.cache_dir)
    stack = Stack()
    if flavor.wheels:
        for wheel in _local_wheels(offered["wheels"], inputs):
            stack.wheels[wheel.name] = house.store(offered["wheels"], wheel)

    versions = exact_versions(inputs)
    if flavor.jax == "lowest":
        versions.setdefault(names[0], _lowest(inputs, names[0], as_of))
    if "jaxlib" in versions:  # JAX drops a plugin of another version with only a warning.
        versions |= dict.fromkeys(plugins(inputs), versions["jaxlib"])
    for name, version in versions.items():
        if name in stack.wheels:
            continue
        if sources.nightly_date(version):
            source = offered[sources.nightly_source_kind(name)]
            stack.wheels[name] = house.store(source, nightly.exact(source, name, version))
        else:
            stack.releases[name] = version
    if "libtpu-nightly" in stack.wheels or (
        flavor.libtpu == "oldest" and not stack.decides("libtpu")
    ):
        stack.excluded.add("libtpu")  # For "oldest", until jaxlib's date is known.

    open_names = {n: offered[sources.nightly_source_kind(n)] for n in names if not stack.decides(n)}
    for name, wheel in _nightlies(inputs, open_names, as_of).items():
        stack.wheels[name] = house.store(open_names[name], wheel)
    return stack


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
    chosen: dict[str, sources.Wheel] = {}
    for wheel in source.wheels():
        for_other_accelerator = wheel.name.startswith(("libtpu", "jax-cuda")) and (
            wheel.name.removesuffix("-nightly") not in members(inputs)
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
    if unfit := (source.names() & set(members(inputs))) - chosen.keys():
        raise UsageError(f"{source} holds {min(unfit)}, but not for {inputs.interpreter}.")
    return list(chosen.values())


def _lowest(inputs: Inputs, name: str, as_of: datetime.date | None) -> Version:
    bounds = SpecifierSet(",".join(str(r.specifier) for r in inputs.declared(name)))
    if not any(bound.operator in (">=", ">", "==", "~=") for bound in bounds):
        raise UsageError(
            f'The flavor {inputs.flavor_name} has jax = "lowest", but the project gives {name} no '
            f'lower bound. Add one, such as "{name}>=0.7", to its dependencies.'
        )
    goal = f"find the lowest {name}{bounds}"
    return inputs.uv.pick(f"{name}{bounds}", "--resolution=lowest-direct", as_of=as_of, goal=goal)
