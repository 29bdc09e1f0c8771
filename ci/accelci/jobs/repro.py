"""Repeat a recorded run, from the same lock."""

import dataclasses
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelci import config, log
from accelci.accelerators import ACCELERATORS, Accelerator
from accelci.config.values import choose
from accelci.errors import Unavailable, UsageError, suggestion
from accelci.flavors import interpreter, lockfile
from accelci.jobs import test, venv, workflow
from accelci.records import replay, storage
from accelci.records.attempts import newest_attempts
from accelci.records.model import REPRO_NAME, Record, RunStatus
from accelci.testrun import hardware
from accelci.testrun.libtpu import Absence
from accelci.testrun.options import RunOptions
from accelci.workflow import report
from accelci_pytest.protocol import LevelName, Outcome

_AS_RECORDED = Absence("the recorded run had none", "repeat a run that had it")


@dataclass(frozen=True)
class ReproRequest:
    name: str | None
    everything: bool
    order: bool
    trust: bool
    python: str | None
    simulate: str | None
    pytest_args: Sequence[str]
    no_libtpu: Absence | None


def repro(project: config.Project, path: Path, request: ReproRequest) -> None:
    if request.everything and request.order:
        raise UsageError("--all and --order each choose the tests. Give one of them.")
    record = _choose(storage.read_all(path), request.name, path)
    if record.build or record.cluster or record.hardware is None:
        session = shlex.join(["nox", "-s", record.name])
        if record.cluster:
            why = "is a cluster's"
        elif record.build:
            why = "is a build"
        else:
            why = "ended before it found its hardware"
        raise UsageError(f"That run {why}, so it has no tests to repeat. Run `{session}`.")
    accelerator = choose(ACCELERATORS, record.accelerator, "The record's accelerator")
    project = workflow.for_recorded_job(project, record)
    settings = replay.with_recorded_settings(project.settings, record)
    # The record's lock pins libtpu.
    settings = dataclasses.replace(settings, oldest_libtpu_date=None, oldest_libtpu_version=None)
    lacked_libtpu = record.simulated and record.level is not LevelName.COMPILER
    if lacked_libtpu:
        settings = dataclasses.replace(settings, require_compile_check=False)
    project = dataclasses.replace(project, settings=settings).for_investigation()

    env, unset = replay.environment(record, os.environ, settings, request.trust)
    args, dropped = replay.arguments(record.pytest_args, request.trust)
    if unset or dropped:
        log.warning(
            f"Left out, since they can load or write files: {shlex.join([*unset, *dropped])}. "
            "If you trust where the record came from, pass --trust."
        )
    only = None
    if record.failures and not request.everything:
        only = replay.failed_workers_order(record) if request.order else replay.failed_tests(record)
    elif record.counts[Outcome.UNCHANGED] and not request.everything:
        only = replay.tests_that_ran(record)
    is_unstarted = record.status is RunStatus.UNCHANGED
    options = RunOptions(
        **_hardware(project, accelerator, record, request),
        workers=1 if record.failures and not request.everything else None,
        compile_check=not (record.compile_check and record.compile_check.off),
        compile_only=bool(record.simulation and record.simulation.compile_only),
        multi_host=bool(record.simulation and record.simulation.hosts > 1),
        no_libtpu=_AS_RECORDED if lacked_libtpu else request.no_libtpu,
        shard=None if only or is_unstarted else record.shard,
        # After the recorded arguments, to keep pytest's cache out of the working tree.
        pytest_args=(
            *args,
            "-o",
            f"cache_dir={project.cache_dir / 'pytest'}",
            *request.pytest_args,
        ),
        only=only,
    )
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    ending = "did not start, so its tests run now" if is_unstarted else record.verdict
    log.info(f"Reproducing {record.title} of {record.started}, which {ending}.")

    def compare(now: Record) -> None:
        _show_differences(record, dataclasses.replace(now, pytest_args=args + dropped))
        if now.level is LevelName.LOWERING and not lacked_libtpu:
            then = "at the compiler level" if record.simulated else "on a real TPU"
            log.warning(
                f"The recorded run was {then}, and this one is at the lowering level. "
                "A failure that comes from Mosaic or XLA will not show here."
            )

    versions, python = None, interpreter.find(request.python)
    if record.flavor is not None:
        if record.lock is None:
            raise UsageError(f"That run ended before it had a lock: {record.error}")
        project.flavor(record.flavor, accelerator)
        lock = lockfile.parse(record.lock, "The record's lock")
        versions = venv.VenvRequest(
            record.flavor, lock, "The record's lock", untrusted=not request.trust
        )
        python = python if request.python else _recorded_python(lock, python)
    else:
        log.info("That run used an existing Python and has no lock, so this one does too.")
    with venv.scratch(project, REPRO_NAME, python) if versions else nullcontext(python) as python:
        test.test(
            test.TestJob(project, REPRO_NAME, accelerator, python, options, versions, env, compare)
        )


def _choose(records: list[Record], name: str | None, path: Path) -> Record:
    records = newest_attempts(records)
    names = [record.job or record.name for record in records]
    if name is not None and name not in (*names, *(record.name for record in records)):
        raise UsageError(f"{path} has no run named {name!r}. {suggestion(name, names)}")
    chosen = [record for record in records if name in (None, record.name, record.job)]
    chosen = [r for r in chosen if not r.status.is_green and r.name != REPRO_NAME] or chosen
    if len(chosen) > 1:
        raise UsageError(
            f"{path} has several runs. Give one's folder, or --name: {', '.join(names)}."
        )
    return chosen[0]


def _hardware(
    project: config.Project, accelerator: Accelerator, record: Record, request: ReproRequest
) -> dict[str, Any]:
    if request.simulate or not accelerator.has_types or record.hardware is None:
        return {"simulate": request.simulate}
    request_here = hardware.request(project, RunOptions(), os.environ)
    here = accelerator.inventory(request_here).type
    is_here = here == record.hardware.type and not record.simulated
    return {"tpu" if is_here else "simulate": record.hardware.type}


def _recorded_python(lock: lockfile.Lock, fallback: Path) -> Path:
    version = lock.header.get("python", "")
    # Accept only a version: a path would let the record choose a program to run.
    if re.fullmatch(r"\d\.\d+t?", version) and interpreter.inspect(fallback).version != version:
        try:
            return interpreter.find(version)
        except Unavailable:
            log.warning(
                f"There is no Python {version} here; `uv python install {version}` gets one."
            )
    return fallback


def _show_differences(then: Record, now: Record) -> None:
    if rows := list(report.differences(then, now)):
        log.info("What differs from the recorded run:")
        log.table([("", "recorded", "here"), *rows])
    else:
        log.info("Nothing that accelci records differs from the recorded run.")
