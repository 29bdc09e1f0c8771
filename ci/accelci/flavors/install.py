"""Make a venv hold exactly a lock and the project."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from packaging.utils import canonicalize_name

from accelci import files, log
from accelci.errors import LibtpuMissing, Unavailable, UsageError
from accelci.flavors import lockfile, origins, own_indexes, sources
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Entry, Lock
from accelci.flavors.wheelhouse import Wheelhouse


def lock_stamp(python: Path) -> Path:
    return python.parents[1] / "accelci-lock.txt"


def installed_lock(python: Path) -> Lock | None:
    """Return the lock of the last install that ran to its end, unless that copy is damaged."""
    with contextlib.suppress(UsageError):
        lock = lockfile.parse(text := files.read_text(lock_stamp(python)), "The venv's lock")
        if str(lock) == text:
            return lock
    return None


def sync(inputs: Inputs, lock: Lock, *, wheels_only: bool = False) -> None:
    python = inputs.interpreter.path
    offered = sources.for_flavor(inputs.project, inputs.flavor, inputs.interpreter)
    house = Wheelhouse(inputs.project.cache_dir)
    entries = [entry for entry in lock.entries if entry.applies(inputs.interpreter.markers)]
    local = {e: folder for e in entries if (folder := e.folder(inputs.project.root))}
    lines = [*inputs.source_options, *(_line(e, offered, house) for e in entries if e not in local)]
    if unhashed := [e.requirement for e in lock.entries if e.version and not e.hashes]:
        log.warning(f"The lock has no hash for {', '.join(unhashed)}; only versions are pinned.")

    # uv trusts any installed copy of the right version, whatever its hash or its state.
    previous = installed_lock(python)
    changed = set(lock.entries) - set(previous.entries if previous else ())
    # Name only installed packages, since uv downloads whatever it is told to reinstall.
    folders = python.parents[1].glob("lib/*/site-packages/*.dist-info")
    present = {str(canonicalize_name(folder.name.partition("-")[0])) for folder in folders}
    stale = present.intersection(entry.name for entry in changed)
    builds = [
        (folder, bool(entry.path and entry.path.is_editable))
        for entry, folder in local.items()
        if not inputs.uv_project.is_virtual(folder)
    ]
    if inputs.package and inputs.package.is_installed:
        builds.append((inputs.package.folder, inputs.package.install == "editable"))

    lock_stamp(python).unlink(missing_ok=True)
    options = [f"--reinstall-package={name}" for name in sorted(stale)]
    if wheels_only:  # Building an sdist runs its code.
        options += [f"--only-binary={e.name}" for e in lock.entries if not e.is_direct]
    with own_indexes.for_lock(entries, origins.ties(lock, inputs)) as pyproject:
        text = "\n".join(lines)
        inputs.uv.pip("sync", "-", *pyproject, *options, goal="install the lock", text_in=text)
    _build(inputs, builds)
    files.write_text(lock_stamp(python), str(lock))


def _build(inputs: Inputs, folders: list[tuple[Path, bool]]) -> None:
    """Rebuild and install each folder, since uv's cache misses changes to a module."""
    editable = [f"--editable={folder.as_uri()}" for folder, is_editable in folders if is_editable]
    wheels = [[folder.as_uri()] for folder, is_editable in folders if not is_editable]
    for args in filter(None, [editable, *wheels]):
        inputs.uv.pip(
            "install",
            "--no-deps",
            "--reinstall",
            "--requirements=-",
            *args,
            goal="build the project and its local requirements",
            text_in="\n".join(inputs.source_options),
            builds_elsewhere=args is not editable,
        )


def _line(entry: Entry, offered: Mapping[str, sources.Source], house: Wheelhouse) -> str:
    if entry.name is None or entry.version is None:
        return entry.for_uv()
    kind = entry.source
    is_jax = entry.name.startswith(("jax", "libtpu"))
    if kind is None and is_jax and sources.nightly_date(entry.version):
        kind = sources.nightly_source_kind(entry.name)  # The lock has lost its comments.
    if kind is None:
        return entry.for_uv()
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
    if not candidates and source.kind == "libtpu-links":
        raise LibtpuMissing(f"{entry.requirement} is missing at {source}", source.variable)
    problem = "has another hash than the lock's" if candidates else "is missing"
    raise Unavailable(
        f"{entry.requirement} for {source.interpreter} {problem} at {source}. {source.remedy}"
    )
