"""These jobs write a flavor's lock, and bring a venv to it before the tests."""

import contextlib
import datetime
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from accelci import config, files, log
from accelci.accelerators import Accelerator
from accelci.errors import UsageError
from accelci.flavors import (
    completeness,
    inputs,
    install,
    interpreter,
    lockfile,
    resolve,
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
    keep_installed: bool = False  # `nox -R` asks for this.
    untrusted: bool = False  # The lock is from a record.


def gather(project: config.Project, flavor: str, accelerator: Accelerator, python: Path) -> Inputs:
    return inputs.gather(Uv(project, interpreter.inspect(python)), flavor, accelerator)


@contextlib.contextmanager
def scratch(project: config.Project, name: str, base: Path) -> Iterator[Path]:
    """Yield the Python of an empty venv outside the working tree, and remove it afterwards."""
    # This is usually beside uv's own cache, so that uv can link files instead of copying them.
    try:
        project.cache_dir.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=f"{name}-", dir=project.cache_dir)
    except OSError:
        folder = tempfile.TemporaryDirectory(prefix=f"accelci-{name}-")
    with folder as path:
        yield create_venv(base, Path(path, "venv"))


def _kept_lock_path(given: Inputs) -> Path:
    name = f"{given.accelerator}-{given.flavor_name}-py{given.interpreter.version}.txt"
    return given.project.root / "requirements" / name


def write_lock(
    project: config.Project,
    flavor: str,
    accelerator: Accelerator,
    python: str | None,
    as_of: datetime.date | None,
    output: Path | None,
) -> None:
    project.flavor(flavor, accelerator)
    given = gather(
        project, flavor, accelerator, interpreter.find(python or project.settings.python)
    )
    path = output or _kept_lock_path(given)
    if path.is_dir() or path.resolve() in {file.resolve() for file in given.requirement_files}:
        raise UsageError(f"{path} is a folder or an input of this lock. Choose another --output.")
    with log.step(f"Resolve {flavor} for {accelerator}, {given.interpreter}"):
        lock = resolve.resolve(given, as_of)
    files.write_text(path, str(lock))
    log.info(f"Wrote {files.shown(path)}: {len(lock.entries)} packages.")


def prepare(
    project: config.Project, request: VenvRequest, accelerator: Accelerator, python: Path
) -> Lock:
    """Bring the venv of `python` to the flavor, and return the lock that it now holds."""
    installed = install.installed_lock(python) if request.keep_installed else None
    if installed and not (request.lock or request.locked or request.as_of):
        log.info("Keeping the installed packages, as -R or --no-install asks.")
        return installed
    given = gather(project, request.flavor, accelerator, python)
    if request.lock:
        lock = request.lock
        verify.given_lock(lock, given, request.lock_name)
    elif request.locked:
        lock = _kept_lock(given)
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
        name = files.shown(_kept_lock_path(given))
        raise UsageError(f"{name} lacks {', '.join(unmet)}. {_remedy(given)}")
    return lock


def _remedy(given: Inputs) -> str:
    return (
        f"Run `invoke lock --flavor {given.flavor_name} --accelerator {given.accelerator} "
        f"--python {given.interpreter.version}` and commit the result."
    )


def _kept_lock(given: Inputs) -> Lock:
    path = _kept_lock_path(given)
    name = files.shown(path)
    remedy = _remedy(given)
    if not path.exists():
        raise UsageError(f"--locked needs {name}. {remedy}")
    lock = lockfile.read(path)
    if lock.header.get("inputs", given.digest) != given.digest:
        raise UsageError(f"The project's requirements have changed since {name} was made. {remedy}")
    verify.given_lock(lock, given, name)
    return lock
