"""Check that a lock matches its flavor, and that a venv holds its lock."""

from collections.abc import Mapping

from packaging.version import InvalidVersion, Version

from accelci import log
from accelci.errors import Unavailable, UsageError
from accelci.flavors import sources, stack
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Lock


def lock_is_of_flavor(lock: Lock, inputs: Inputs, what: str) -> None:
    if problem := _difference(lock, inputs):
        raise Unavailable(f"{what} is not the flavor {inputs.flavor_name}: {problem}.")


def _difference(lock: Lock, inputs: Inputs) -> str | None:
    flavor, versions, exact = inputs.flavor, lock.versions, stack.exact_versions(inputs)
    local = {entry.name for entry in lock.entries if entry.source == "wheels"}
    plugins = stack.for_accelerator(inputs).plugins
    for name in stack.members(inputs):
        if name == "libtpu" and "libtpu-nightly" in versions:
            name = "libtpu-nightly"
        if name not in versions:
            return f"it has no version of {name}"
        version, date = versions[name], sources.nightly_date(versions[name])
        if name in plugins:
            if version.release != versions["jaxlib"].release:
                return f"JAX would ignore {name} {version} beside jaxlib {versions['jaxlib']}"
        elif name in local:
            continue
        elif name.startswith("libtpu") and flavor.libtpu == "oldest" and name not in exact:
            if wanted := stack.exact_libtpu(inputs):
                return f"it has {name} {version} in place of {wanted[0]} {wanted[1]}"
        elif name in exact:
            if exact[name] not in (version, Version(version.public)):
                return f"it has {name} {version} in place of {exact[name]}"
        elif flavor.is_nightly:
            if not date or flavor.nightly_date not in (None, date):
                return f"it has {name} {version} in place of the nightly"
        elif version.is_prerelease and not any(v.is_prerelease for v in exact.values()):
            return f"it has {name} {version} in place of a release"
    return None


def given_lock(lock: Lock, inputs: Inputs, name: str) -> None:
    """Refuse a lock for another flavor or accelerator, and warn of another Python or platform."""
    for key, own in (("flavor", inputs.flavor_name), ("accelerator", inputs.accelerator.name)):
        if lock.header.get(key, own) != own:
            raise UsageError(
                f"{name} is a lock for the {key} {lock.header[key]}, not {own}. Use its session."
            )
    if problem := _difference(lock, inputs):
        raise UsageError(f"{name} is not a lock of the flavor {inputs.flavor_name}: {problem}.")
    interpreter = inputs.interpreter
    for key, own in (("python", interpreter.version), ("platform", interpreter.platform)):
        if lock.header.get(key, own) != own:
            log.warning(f"{name} was made for {key} {lock.header[key]}, and this is {own}.")


def installed(lock: Lock, packages: Mapping[str, str]) -> None:
    for name, version in lock.versions.items():
        try:
            matches = Version(packages.get(name, "")) == version
        except InvalidVersion:
            matches = False
        if not matches:
            raise Unavailable(
                f"The venv should hold {name} {version} but has {packages.get(name, 'none')}. "
                "Run without -R, and check that neither before-test nor PYTHONPATH replaces it."
            )
