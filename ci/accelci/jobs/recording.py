"""Manage a run's artifacts folder, and write its record however the run ends."""

import contextlib
import dataclasses
import datetime
import os
import platform
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from accelci import ci_providers, config, files, git, log
from accelci.errors import AllowedFailure, Unavailable, describe, exit_code_of
from accelci.known_secrets import Secrets
from accelci.records import storage
from accelci.records.artifacts import Artifacts
from accelci.records.model import Record, RunStatus
from accelci.testrun import pytest_log, summary
from accelci.workflow import publish

if TYPE_CHECKING:
    from accelci.flavors.lockfile import Lock

# Only what a run writes is cleared, since the user chooses the folder.
_OUR_FILES = (
    storage.NAME,
    "lock.txt",
    "junit-single.xml",
    "junit-multi.xml",
    "linkage.json",
    "summary.md",
    pytest_log.NAME,
    "timeline.svg",
)


def artifacts_folder(project: config.Project, name: str, suite: str | None = None) -> Path:
    name += f"-{suite}" if suite else ""
    # With --force-python, nox puts the interpreter's path in the session's name.
    return project.root / project.settings.artifacts / name.replace("/", "_")


def add_lock(record: Record, lock: "Lock", artifacts: Artifacts) -> None:
    record.lock = str(lock)
    record.packages = {name: str(version) for name, version in lock.versions.items()}
    artifacts.write("lock.txt", record.lock)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Lock the folder, since two runs of one session would share its venv and its artifacts."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / ".gitignore").exists():
        files.write_text(folder / ".gitignore", "*\n")
    lock = filelock.FileLock(folder / ".running")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise Unavailable(
            f"Another run is using {files.shown(folder)}. Wait for it, or use a second checkout."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def recorded(
    project: config.Project,
    record: Record,
    folder: Path,
    args: Sequence[str] = (),
    is_verbose: bool = False,
) -> Iterator[Artifacts]:
    """Save the record before and after the block, and print the summary at the end.

    `args` are the run's own arguments, which may hold secrets.
    """
    start = time.monotonic()
    for name in _OUR_FILES:  # Neither a kill nor a full disk may leave the last run's verdict.
        (folder / name).unlink(missing_ok=True)
    record.started = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
    record.platform = f"{sys.platform}-{platform.machine()}"
    record.job, record.attempt = project.settings.job, ci_providers.attempt()
    record.commit, record.dirty = git.state(project.root)
    artifacts = Artifacts(folder, _secrets(project.settings, args))
    artifacts.save(record)
    try:
        yield artifacts
        record.exit_code = 0
        if record.status is RunStatus.RUNNING:
            record.status = RunStatus.PASSED
    except BaseException as error:
        record.exit_code, record.error = exit_code_of(error), describe(error)
        if isinstance(error, KeyboardInterrupt):
            record.status = RunStatus.INTERRUPTED
        else:
            record.status = RunStatus.FAILED if record.exit_code == 1 else RunStatus.ERROR
        record.allowed_failure = isinstance(error, AllowedFailure)
        raise
    finally:
        record.seconds = round(time.monotonic() - start, 3)
        _show(project, artifacts.save(record), folder, is_verbose)


def _secrets(settings: config.Settings, args: Sequence[str]) -> Secrets:
    """Collect the secrets to redact. All of config is searched, so that no new table is missed."""
    envs: list[Mapping[str, str]] = [os.environ]
    words = list(args)

    def search(value: object) -> None:
        if isinstance(value, str):
            words.append(value)
        elif isinstance(value, tuple):
            for item in value:
                search(item)
        elif isinstance(value, dict):
            envs.append({key: item for key, item in value.items() if isinstance(item, str)})
            search(tuple(value.values()))
        elif dataclasses.is_dataclass(value):
            search(tuple(vars(value).values()))

    search(settings)
    return Secrets(envs, words, settings.named_secrets)


def _show(project: config.Project, record: Record, folder: Path, is_verbose: bool) -> None:
    if record.phases:
        summary.closing(record, project.root, folder, is_verbose)
    if record.cluster and record.cluster.hosts:
        publish.show_steps(record)
        summary.why_no_libtpu(record)
        summary.simulation(record, is_verbose=True)
        log.info(f"Artifacts: {files.shown(folder)}")
    try:
        publish.publish(project, record, folder)
    except OSError as error:  # A summary that cannot be written must not change the verdict.
        log.warning(f"Cannot write the summary: {describe(error)}")
