"""List JAX's own packages in a venv, and the versions that config gives them."""

from packaging.version import Version

from accelci import config
from accelci.accelerators import ACCELERATORS
from accelci.accelerators.interface import JaxPackages
from accelci.flavors.inputs import Inputs

LIBTPU_NAMES = ("libtpu", "libtpu-nightly")


def for_accelerator(inputs: Inputs) -> JaxPackages:
    cuda_version = inputs.project.settings.cuda_version
    packages = inputs.accelerator.jax_packages(inputs.interpreter.platform, cuda_version)
    return packages._replace(
        runtimes=tuple(n for n in packages.runtimes if n not in left_out(inputs))
    )


def accelerator_prefixes() -> tuple[str, ...]:
    """Return the prefixes of the packages that serve one accelerator alone."""
    return tuple(a.package_prefix for a in ACCELERATORS.values() if a.package_prefix)


def left_out(inputs: Inputs) -> tuple[str, ...]:
    return () if inputs.has_libtpu else LIBTPU_NAMES


def members(inputs: Inputs) -> list[str]:
    """List the packages that the flavor decides. Its `jax` key applies to the first."""
    names = ["jaxlib"] if inputs.is_jax_itself else ["jax", "jaxlib"]
    packages = for_accelerator(inputs)
    return [*names, *packages.runtimes, *packages.plugins]


def exact_libtpu(inputs: Inputs) -> tuple[str, Version] | None:
    settings, wanted = inputs.project.settings, inputs.flavor.libtpu
    if wanted != "oldest":
        return None if wanted == "matching" else ("libtpu", Version(wanted))
    if settings.oldest_libtpu_date:
        return "libtpu-nightly", Version(f"0.1.dev{settings.oldest_libtpu_date:%Y%m%d}")
    version = settings.oldest_libtpu_version
    return ("libtpu", Version(version)) if version else None


def exact_versions(inputs: Inputs) -> dict[str, Version]:
    """Return the versions that config spells out."""
    flavor, versions = inputs.flavor, {}
    if flavor.jax[0].isdigit():
        versions[members(inputs)[0]] = Version(flavor.jax)
    if flavor.jaxlib != "matching":
        versions["jaxlib"] = Version(flavor.jaxlib)
    if config.uses_libtpu(inputs.accelerator) and (libtpu := exact_libtpu(inputs)):
        versions[libtpu[0]] = libtpu[1]
    return versions
