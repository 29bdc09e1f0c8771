"""Write a flavor's lock, and sync a venv to a lock before the tests."""

import contextlib
import dataclasses
import datetime
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from accelci import config, files, log
from accelci.accelerators import Accelerator
from accelci.errors import LibtpuMissing, Unavailable, UsageError
from accelci.flavors import (
    completeness,
    inputs,
    install,
    interpreter,
    libtpu,
    lockfile,
    resolve,
    stack,
    trust,
    verify,
)
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Lock
from accelci.flavors.uv import Uv, create_venv


@dataclass(frozen=True)
class VenvRequest:
    flavor: str
    lock: Lock | None = None
    lock_name: str = ""
    locked: bool = False
    as_of: datetime.date | None = None
    keep_installed: bool = False  # Set by `nox -R`.
    untrusted: bool = False  # The lock is from a record.


def gather(project: config.Project, flavor: str, accelerator: Accelerator, python: Path) -> Inputs:
    return inputs.gather(Uv(project, interpreter.inspect(python)), flavor, accelerator)


@contextlib.contextmanager
def scratch(project: config.Project, name: str, base: Path) -> Iterator[Path]:
    """Yield the Python of an empty venv outside the working tree, and remove it afterwards."""
    # accelci's cache is usually on the same disk as uv's, so uv can link files and not copy them.
    try:
        project.cache_dir.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=f"{name}-", dir=project.cache_dir)
    except OSError:
        folder = tempfile.TemporaryDirectory(prefix=f"accelci-{name}-")
    with folder as path:
        yield create_venv(base, Path(path, "venv"))


def _committed_lock_path(given: Inputs) -> Path:
    name = f"{given.accelerator}-{given.flavor_name}-py{given.interpreter.version}.txt"
    return given.project.root / "requirements" / name


def write_lock(
    project: config.Project,
    flavor: str,
    accelerator: Accelerator,
    python: str | None,
    as_of: datetime.date | None,
    output: Path | None,
    has_libtpu: bool,
) -> None:
    if project.flavor(flavor, accelerator).libtpu != "matching" and not has_libtpu:
        raise Unavailable(f"The flavor {flavor} chooses a libtpu. Leave out --no-libtpu.")
    given = gather(
        project, flavor, accelerator, interpreter.find(python or project.settings.python)
    )
    given = dataclasses.replace(given, has_libtpu=has_libtpu)
    path = output or _committed_lock_path(given)
    if path.is_dir() or path.resolve() in {file.resolve() for file in given.requirement_files}:
        raise UsageError(f"{path} is a folder or an input of this lock. Choose another --output.")
    try:
        with log.step(f"Resolve {flavor} for {accelerator}, {given.interpreter}"):
            if "libtpu" in stack.members(given):
                libtpu.require_for_flavor(given, as_of)
            lock = resolve.resolve(given, as_of)
    except LibtpuMissing as missing:
        raise Unavailable(
            f"{missing}\nWith --no-libtpu, the lock leaves it out, and serves simulated runs alone."
        ) from None
    files.write_text(path, str(lock))
    log.info(f"Wrote {files.shown(path)}: {len(lock.entries)} packages.")


def kept_lock(request: VenvRequest, python: Path) -> Lock | None:
    """Return the venv's lock, if the request asks to keep the venv unchanged."""
    is_kept = request.keep_installed and not (request.lock or request.locked or request.as_of)
    return install.installed_lock(python) if is_kept else None


def fixed_lock(request: VenvRequest, given: Inputs) -> Lock | None:
    """Return the lock that takes the place of resolving, if there is one."""
    return request.lock or (_committed_lock(given) if request.locked else None)


def build(given: Inputs, request: VenvRequest) -> Lock:
    """Install the flavor into the venv, and return the lock that the venv then holds."""
    python = given.interpreter.path
    installed = install.installed_lock(python) if request.keep_installed else None
    if lock := fixed_lock(request, given):
        lock = lock if given.has_libtpu else libtpu.taken_out_of(lock)
        name = request.lock_name if request.lock else files.shown(_committed_lock_path(given))
        verify.given_lock(lock, given, name)
    else:
        with log.step(f"Resolve {request.flavor}"):
            lock = resolve.resolve(given, request.as_of)
    if request.untrusted:
        trust.check_sources(lock, given)
    if lock != installed:
        with log.step(f"Install {len(lock.entries)} packages"):
            install.sync(given, lock, wheels_only=request.untrusted)
    if request.untrusted:
        trust.check_packages(lock, given)
    if request.locked and not request.lock and (unmet := completeness.unmet(given)):
        install.lock_stamp(python).unlink()  # `nox -R` must not take this venv for a good one.
        name = files.shown(_committed_lock_path(given))
        raise UsageError(f"{name} lacks {', '.join(unmet)}. {_remedy(given)}")
    return lock


def _remedy(given: Inputs) -> str:
    return (
        f"Run `invoke lock --flavor {given.flavor_name} --accelerator {given.accelerator} "
        f"--python {given.interpreter.version}` and commit the result."
    )


def _committed_lock(given: Inputs) -> Lock:
    path = _committed_lock_path(given)
    name = files.shown(path)
    remedy = _remedy(given)
    if not path.exists():
        raise UsageError(f"--locked needs {name}. {remedy}")
    lock = lockfile.read(path)
    digests = {"inputs": given.digest, "uv-settings": given.uv_digest}
    if any(lock.header.get(key, digest) != digest for key, digest in digests.items()):
        raise UsageError(f"The project's requirements have changed since {name} was made. {remedy}")
    return lock
