"""This is the main job. It finds the hardware, builds the venv, tests and leaves a record."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accelci import config, log, process, redact
from accelci.accelerators import Accelerator
from accelci.flavors import interpreter, verify
from accelci.jobs import recording, venv
from accelci.records.model import Record, RunStatus
from accelci.records.storage import Recorder
from accelci.testrun import (
    claim,
    hardware,
    installed,
    planning,
    replay,
    run,
    simulation,
    summary,
    verdict,
)
from accelci.testrun.options import SuiteOptions
from accelci.workflow import halt


@dataclass(frozen=True)
class SuiteJob:
    project: config.Project
    name: str
    accelerator: Accelerator
    python: Path
    options: SuiteOptions
    request: venv.VenvRequest | None = None  # Without one, the Python is tested as it is.
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)
    before_tests: Callable[[Record], None] | None = None

    @property
    def flavor(self) -> config.Flavor | None:
        return self.project.flavor(self.request.flavor, self.accelerator) if self.request else None

    @property
    def artifacts(self) -> Path:
        return recording.artifacts_folder(self.project, self.name)


def in_python(
    project: config.Project,
    accelerator: Accelerator,
    python: str | None,
    options: SuiteOptions,
) -> None:
    found = interpreter.find(python or project.settings.python)
    test(SuiteJob(project, accelerator.name, accelerator, found, options))


def install_only(job: SuiteJob) -> None:
    assert job.request is not None
    with recording.exclusive(job.artifacts):
        venv.prepare(job.project, job.request, job.accelerator, job.python)


def test(job: SuiteJob) -> None:
    if job.options.dry_run:
        planning.show(_plan(job), os.environ)
        return
    record = Record(job.name, job.accelerator.name, job.request.flavor if job.request else None)

    def shell() -> tuple[Path, Mapping[str, str]]:
        plan = _plan(job)
        return plan.cwd, plan.shell_env

    with (
        recording.exclusive(job.artifacts),
        halt.on_failure(job.project.settings, job.name, shell),
        recording.recorded(job.project, record, job.artifacts, job.options.pytest_args) as recorder,
    ):
        _test(job, record, recorder)


def _plan(job: SuiteJob) -> planning.SuitePlan:
    options = job.options.over(job.project.settings, job.accelerator)
    found = hardware.find(job.project, job.accelerator, options, job.env)
    log.info(f"{job.name} on {job.accelerator.describe(found.hardware)}")
    return planning.make(
        job.project, job.flavor, found, options, job.python, job.artifacts, job.env
    )


def _test(job: SuiteJob, record: Record, recorder: Recorder) -> None:
    # This comes before any download, so that a runner without its TPU says so at once.
    plan = _plan(job)
    record.hardware, record.simulated = plan.target.hardware, plan.target.hardware.simulated
    settings = job.project.settings
    record.shard = plan.shard and "/".join(map(str, plan.shard))
    record.pytest_args = redact.arguments(job.options.pytest_args)
    record.env = replay.variables(job.env, settings)
    record.settings = replay.settings_of(settings, job.flavor)
    record.max_skipped = settings.max_skipped
    recorder.save(record)
    lock = None
    if job.request:
        lock = venv.prepare(job.project, job.request, job.accelerator, job.python)
        recording.add_lock(record, lock, job.artifacts)
        recorder.save(record)
    process.run_each(plan.before_test, plan.cwd, plan.env)

    found = installed.inspect(plan)
    record.python, record.packages = found.python, found.packages
    record.libtpu_build = found.libtpu_build
    if lock:
        verify.installed(lock, found.packages)
    else:  # Where the user's own Python finds its modules is the user's business.
        found = dataclasses.replace(found, origins={})
    recorder.save(record)
    summary.versions(record)
    if job.before_tests:
        job.before_tests(record)
    halt.before_tests(settings, job.name, lambda: (plan.cwd, plan.shell_env))

    with claim.chips(plan.target.chips, settings.chip_wait):
        run.phases(job.project, plan, found, record, recorder)
    if plan.simulation and plan.simulation.compile_check and record.compile_check:
        record.compile_check.min_kernels = settings.min_kernels
    account = verdict.Account(
        record,
        only_lists=plan.only_lists,
        named_tests=[name for phase in plan.phases for name in phase.only or ()],
        allows_failure=bool(job.flavor and job.flavor.allow_failure),
        simulation_gap=simulation.gap(job.project, plan.simulation, record),
    )
    if objection := verdict.judge(account):
        raise objection
    if plan.only_lists:
        record.status = RunStatus.LISTED
