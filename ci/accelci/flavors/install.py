"""This module makes a venv hold exactly a lock and the project."""

from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from accelci import files, log
from accelci.errors import Unavailable, UsageError
from accelci.flavors import lockfile, sources
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Entry, Lock
from accelci.flavors.wheelhouse import Wheelhouse


def lock_stamp(python: Path) -> Path:
    return python.parents[1] / "accelci-lock.txt"


def installed_lock(python: Path) -> Lock | None:
    """Return the lock of the last install that ran to its end."""
    return lockfile.read(lock_stamp(python)) if lock_stamp(python).exists() else None


def sync(inputs: Inputs, lock: Lock, *, wheels_only: bool = False) -> None:
    python = inputs.interpreter.path
    offered = sources.for_flavor(inputs.project, inputs.flavor, inputs.interpreter)
    house = Wheelhouse(inputs.project.cache_dir)
    lines = [*inputs.source_options, *(_line(entry, offered, house) for entry in lock.entries)]
    if unhashed := [e.requirement for e in lock.entries if e.version and not e.hashes]:
        log.warning(f"The lock has no hash for {', '.join(unhashed)}; only versions are pinned.")

    # uv trusts any installed copy of the right version, whatever its hash or its state.
    previous = installed_lock(python)
    changed = set(lock.entries) - set(previous.entries if previous else ())
    # We name only those that are there, since uv downloads whatever it is told to reinstall.
    folders = python.parents[1].glob("lib/*/site-packages/*.dist-info")
    present = {str(canonicalize_name(folder.name.partition("-")[0])) for folder in folders}
    stale = present.intersection(entry.name for entry in changed)
    if inputs.package and inputs.package.is_installed:
        lines.append(inputs.package.requirement())
        stale.add(inputs.package.metadata.name)

    lock_stamp(python).unlink(missing_ok=True)
    options = [f"--reinstall-package={name}" for name in sorted(stale)]
    if wheels_only:  # Building an sdist runs its code.
        options += [f"--only-binary={e.name}" for e in lock.entries if not e.is_direct]
    inputs.uv.pip("sync", "-", *options, goal="install the lock", text_in="\n".join(lines))
    files.write_text(lock_stamp(python), str(lock))


def _line(entry: Entry, offered: Mapping[str, sources.Source], house: Wheelhouse) -> str:
    if entry.name is None or entry.version is None:
        return str(entry)
    kind = entry.source
    is_jax = entry.name.startswith(("jax", "libtpu"))
    if kind is None and is_jax and sources.nightly_date(entry.version):
        kind = sources.nightly_source_kind(entry.name)  # The lock has lost its comments.
    if kind is None:
        return str(entry)
    if kind not in offered:
        raise UsageError(f"The lock takes {entry.name} from a wheels folder; the flavor has none.")
    digests = [digest.removeprefix("sha256:") for digest in entry.hashes]
    path = house.find(digests) or _fetch(entry, digests, offered[kind], house)
    return f"{entry.name} @ {path.as_uri()} --hash=sha256:{path.parent.name}"


def _fetch(entry: Entry, digests: list[str], source: sources.Source, house: Wheelhouse) -> Path:
    candidates = [wheel for wheel in source.wheels(entry.name) if wheel.version == entry.version]
    for wheel in reversed(candidates):
        stored = house.store(source, wheel)
        if stored.sha256 in digests or not digests:
            return stored.path
    problem = "has another hash than the lock's" if candidates else "is missing"
    raise Unavailable(
        f"{entry.requirement} for {source.interpreter} {problem} at {source}. {source.remedy}"
    )
