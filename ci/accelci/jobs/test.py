"""The main job: find the hardware, build the venv, run both phases, leave a record."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from accelci import config, files, log
from accelci.errors import AllowedFailure, Unavailable
from accelci.flavors import interpreter, verify
from accelci.jobs import recording, venv
from accelci.record import Record
from accelci.testrun import claim, run, summary, target
from accelci.testrun import plan as planning
from accelci.testrun import venv as contents
from accelci.testrun.options import Options


@dataclass(frozen=True)
class Job:
    project: config.Project
    name: str
    accelerator: config.Accelerator
    python: Path
    options: Options
    request: venv.Request | None = None  # None tests the Python as it is.

    @property
    def flavor(self) -> config.Flavor | None:
        return self.project.flavor(self.request.flavor, self.accelerator) if self.request else None

    @property
    def artifacts(self) -> Path:
        return recording.artifacts_folder(self.project, self.name)


def in_python(
    project: config.Project, accelerator: config.Accelerator, python: str | None, options: Options
) -> None:
    found = interpreter.find(python or project.settings.python)
    test(Job(project, accelerator, accelerator, found, options))


def install_only(job: Job) -> None:
    assert job.request is not None
    with recording.exclusive(job.artifacts):
        venv.prepare(job.project, job.request, job.accelerator, job.python)


def test(job: Job) -> None:
    if job.options.dry_run:
        planning.show(_plan(job), os.environ)
        return
    record = Record(job.name, job.accelerator, job.request.flavor if job.request else None)
    with recording.exclusive(job.artifacts):
        try:
            with recording.recorded(record, job.artifacts):
                _test(job, record)
        finally:
            if record.phases:
                summary.closing(record, job.artifacts)


def _plan(job: Job) -> planning.Plan:
    found = target.find(job.project, job.accelerator, job.options)
    log.info(f"{job.name} on {found.hardware}")
    return planning.make(
        job.project, job.flavor, found, job.options, job.python, job.artifacts, os.environ
    )


def _test(job: Job, record: Record) -> None:
    plan = _plan(job)  # Before any download: a runner without its TPU should say so at once.
    record.hardware, record.simulated = plan.target.hardware, plan.target.hardware.simulated
    lock = None
    if job.request:
        lock = venv.prepare(job.project, job.request, job.accelerator, job.python)
        record.lock = str(lock)
        files.write_text(job.artifacts / "lock.txt", record.lock)
    run.before_test(plan)

    found = contents.inspect(plan)
    record.python, record.packages = found.python, found.packages
    record.libtpu_build = found.libtpu_build
    if lock:
        verify.installed(lock, found.packages)
    else:  # Where the user's own Python finds its modules is the user's business.
        found = dataclasses.replace(found, origins={})
    summary.versions(record)

    with claim.chips(plan.target.chips, job.project.settings.chip_wait):
        run.phases(plan, found, record, job.project.root)
    try:
        run.judge(plan, record)
    except run.TestsFailed as error:
        if job.flavor and job.flavor.allow_failure:
            raise AllowedFailure(f"{error} The flavor {record.flavor} allows that.") from None
        raise
    check = record.compile_check
    if check and check.off and plan.compile_check and job.project.settings.require_compile_check:
        raise Unavailable(f"require-compile-check is set, but the check was off: {check.off}")
