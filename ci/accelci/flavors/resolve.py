"""Resolving a flavor and the project's requirements into a lock."""

import datetime
import os
import re
import tempfile
from pathlib import Path
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet

from accelci import log
from accelci.errors import AccelciError
from accelci.flavors import lockfile, oldest, package, stack, verify
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Entry, Lock
from accelci.flavors.stack import Stack

TEST_RUNNER = ("pytest>=8", "pytest-xdist>=3.6")


def resolve(inputs: Inputs, as_of: datetime.date | None) -> Lock:
    chosen = stack.choose(inputs, as_of)
    if "libtpu" in chosen.excluded and "libtpu-nightly" not in chosen.wheels:
        _choose_oldest_libtpu(inputs, chosen, as_of)
    lock = _compile(inputs, chosen, as_of)
    verify.lock_is_of_flavor(lock, inputs, "The resolved environment")
    if inputs.flavor.jax == "latest" and not inputs.flavor.is_nightly:
        name = stack.members(inputs)[0]
        if not chosen.decides(name):
            _say_if_held_back(inputs, lock, name, as_of)
    return lock


def _choose_oldest_libtpu(inputs: Inputs, chosen: Stack, as_of: datetime.date | None) -> None:
    if "jax" in chosen.wheels or inputs.is_jax_itself:
        # An unreleased JAX may pin a libtpu that is not out yet, so we read the pin.
        from_checkout = inputs.package.metadata if inputs.package and inputs.is_jax_itself else None
        pin = oldest.pin_in(from_checkout or chosen.wheels["jax"].metadata(), inputs)
        versions = _compile(inputs, chosen, as_of).versions
        chosen.excluded.remove("libtpu")
    else:
        chosen.excluded.remove("libtpu")
        versions = _compile(inputs, chosen, as_of).versions
        pin = SpecifierSet(f"=={versions['libtpu']}" if "libtpu" in versions else "")
    chosen.releases["libtpu"] = oldest.choose(inputs, versions["jaxlib"], pin)


def _compile(inputs: Inputs, chosen: Stack, as_of: datetime.date | None) -> Lock:
    settings, own = inputs.project.settings, inputs.package
    # An override replaces the whole requirement, so it has to repeat the extras.
    extras = {"jax": stack.extra(inputs), **dict.fromkeys(stack.plugins(inputs)[:1], "with-cuda")}

    def named(name: str) -> str:
        return f"{name}[{extras[name]}]" if extras.get(name) else name

    pins = {name: f"{named(name)} @ {w.path.as_uri()}" for name, w in chosen.wheels.items()}
    pins |= {name: f"{named(name)}=={version}" for name, version in chosen.releases.items()}
    # A release of jax has to suit the project's bounds. All else overrides what pins it.
    overrides = [pin for name, pin in pins.items() if name != "jax" or name in chosen.wheels]
    lines = [*pins.values(), "jaxlib", *TEST_RUNNER, *inputs.dependencies]
    args: list[str | Path] = [*inputs.requirement_files, "--generate-hashes"]
    if not inputs.is_jax_itself:
        lines.append(named("jax"))
    if own and own.is_installed:
        accelerator = filter(None, [extras["jax"]] if inputs.is_jax_itself else [])
        lines.append(own.requirement([*settings.extras, *accelerator]))
        args.append(f"--no-emit-package={own.metadata.name}")
    for requirement in inputs.package_requirements() if own and not own.is_installed else ():
        requirement.marker = None
        lines.append(str(requirement))
    for group in settings.dependency_groups:
        args += ["--group", f"{package.folder_of(inputs.project) / 'pyproject.toml'}:{group}"]
    args += [f"--no-sources-package={name}" for name in stack.members(inputs)]

    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:
        for option, content in (("overrides", overrides), ("excludes", chosen.excluded)):
            if content:
                path = Path(scratch, option)
                path.write_text("\n".join(content), encoding="utf-8")
                args.append(f"--{option}={path.as_uri()}")  # uv splits a plain path at spaces.
        goal = f"resolve the flavor {inputs.flavor_name} for {inputs.interpreter}"
        output = inputs.uv.compile(lines, *args, as_of=as_of, goal=goal)

    text = _with_relative_paths(output.stdout, inputs.project.root, chosen)
    entries = (_portable(entry, chosen) for entry in lockfile.parse(text, "uv's output").entries)
    header = {
        "flavor": inputs.flavor_name,
        "accelerator": inputs.accelerator,
        "python": inputs.interpreter.version,
        "platform": inputs.interpreter.platform,
        "inputs": inputs.digest,
    }
    return Lock(header, tuple(entries))


def _with_relative_paths(text: str, root: Path, chosen: Stack) -> str:
    """Sibling packages of a monorepo, written so that the lock works in another checkout."""

    def relative(match: re.Match[str]) -> str:
        path = os.path.relpath(unquote(match[3]), root)
        return match[0] if match[2] in chosen.wheels else f"{match[1] or ''}./{path}"

    return re.sub(r"^(-e )?(?:([\w.-]+) @ )?file://(/\S+)", relative, text, flags=re.M)


def _portable(entry: Entry, chosen: Stack) -> Entry:
    """A wheel from our cache, as a pin and the kind of source that has it."""
    if entry.name not in chosen.wheels:
        return entry
    stored = chosen.wheels[entry.name]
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
        log.warning(f"The project's requirements hold {name} back at {got}; {usable} is out.")
    if usable < newest:
        log.warning(
            f"Python {inputs.interpreter.version} holds {name} back at {usable}; {newest} is out. "
            "Choose a newer Python with nox's --force-python or the `python` setting."
        )
