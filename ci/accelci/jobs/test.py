"""The main job: find the hardware, build the venv, run the tests and write a record."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accelci import config, log, process, redact
from accelci.accelerators import Accelerator
from accelci.changes import unchanged
from accelci.flavors import interpreter, verify
from accelci.jobs import drafts, import_advice, recording, venv, workflow
from accelci.jobs.libtpu_choice import LibtpuChoice
from accelci.records import redaction, replay
from accelci.records.artifacts import Artifacts
from accelci.records.model import Record, RunStatus, title_of
from accelci.testrun import (
    diagnosis,
    hardware,
    installed,
    planning,
    run,
    simulation,
    summary,
    verdict,
)
from accelci.testrun.options import RunOptions
from accelci.workflow import halt

_SETS_CPU_DEVICES = re.compile("JAX_NUM_CPU_DEVICES|xla_force_host_platform_device_count")


@dataclass(frozen=True)
class TestJob:
    project: config.Project
    name: str
    accelerator: Accelerator
    python: Path
    options: RunOptions
    request: venv.VenvRequest | None = None  # Without one, the Python is tested as it is.
    env: Mapping[str, str] = field(default_factory=lambda: os.environ)
    before_tests: Callable[[Record], None] | None = None
    libtpu_needed_by: str | None = None  # The job's name for messages, if it requires libtpu.
    is_strict: bool = False  # No part of the simulation may break, also outside CI.

    @property
    def flavor(self) -> config.Flavor | None:
        return self.project.flavor(self.request.flavor, self.accelerator) if self.request else None

    @property
    def artifacts(self) -> Path:
        return recording.artifacts_folder(self.project, self.name, self.project.settings.suite)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Lock the artifacts folder, and the session's too, since all its suites share one venv."""
        session = [recording.artifacts_folder(self.project, self.name)] if self.request else []
        with contextlib.ExitStack() as locks:
            for folder in dict.fromkeys([*session, self.artifacts]):
                locks.enter_context(recording.exclusive(folder))
            yield


def in_python(
    project: config.Project,
    accelerator: Accelerator,
    python: str | None,
    options: RunOptions,
) -> None:
    found = interpreter.find(python or project.settings.python)
    test(TestJob(project, accelerator.name, accelerator, found, options))


def install_only(job: TestJob) -> None:
    assert job.request is not None
    is_simulated = hardware.would_simulate(job.project, job.accelerator, job.options, job.env)
    with job.exclusive():
        choice = _libtpu_choice(job, is_simulated, _is_checked(job))

        def announce() -> None:
            if choice.absence and is_simulated:
                log.info(str(choice.absence), log.Colour.YELLOW)

        choice.check_availability(job.request, job.python)
        announce()
        choice.build_venv(job.request, job.python, announce)


def test(job: TestJob) -> None:
    if job.options.dry_run:
        _dry_run(job)
        return
    record = Record(job.name, job.accelerator.name, job.request.flavor if job.request else None)
    record.suite = job.project.settings.suite

    def shell() -> tuple[Path, Mapping[str, str]]:
        plan = _plan(job)
        return plan.cwd, plan.shell_env

    with (
        job.exclusive(),
        halt.on_failure(job.project.settings, job.name, shell),
        recording.recorded(
            job.project,
            record,
            job.artifacts,
            job.options.pytest_args,
            job.options.is_verbose(job.project.settings),
        ) as artifacts,
    ):
        _test(job, record, artifacts)


def _plan(job: TestJob) -> planning.RunPlan:
    options = job.options.with_settings(job.project.settings, job.accelerator)
    found = hardware.find(job.project, job.accelerator, options, {**job.env, **_own_env(job)})
    return planning.make(job.project, job.flavor, found, options, job.python, job.env)


def _own_env(job: TestJob) -> dict[str, str]:
    return {**job.project.settings.env, **(job.flavor.env if job.flavor else {})}


def _is_checked(job: TestJob) -> bool:
    return job.project.settings.compile_check and job.options.compile_check


def _libtpu_choice(job: TestJob, is_simulated: bool, is_checked: bool) -> LibtpuChoice:
    is_required = job.project.settings.require_compile_check and is_checked
    needed_by = job.libtpu_needed_by or ("require-compile-check" if is_required else None)
    return LibtpuChoice(
        job.project, job.accelerator, is_simulated, job.options.no_libtpu, needed_by
    )


def _choice_for(job: TestJob, plan: planning.RunPlan) -> LibtpuChoice:
    is_checked = bool(plan.simulation and plan.simulation.compile_check)
    return _libtpu_choice(job, plan.target.hardware.simulated, is_checked)


def _warn(job: TestJob, plan: planning.RunPlan) -> None:
    for note in plan.notes:
        log.info(f"  {note}")
    if plan.target.has_cpu_devices and _SETS_CPU_DEVICES.search(str(_own_env(job))):
        log.warning(f"The CPU device count in `env` has no effect. {diagnosis.OWN_DEVICE_COUNT}")
    if job.project.settings.min_kernels and plan.simulation and not _is_checked(job):
        log.warning("min-kernels is not applied, since the compile check is turned off.")


def _dry_run(job: TestJob) -> None:
    """Print the plan, without asking the index or the Python whether libtpu is available."""
    plan = _plan(job)
    title = title_of(job.name, job.project.settings.suite)
    log.info(f"{title} on {job.accelerator.describe(plan.target.hardware)}")
    _warn(job, plan)
    absence = _choice_for(job, plan).absence
    if plan.simulation:
        level = f"lowering. {absence}" if absence else "compiler if libtpu is there, else lowering"
        log.info(f"Level: {level}")
    planning.show(plan, os.environ)


def _test(job: TestJob, record: Record, artifacts: Artifacts) -> None:
    # Plan before any download, so that a runner without its TPU says so at once.
    plan = _plan(job)
    record.hardware, record.simulated = plan.target.hardware, plan.target.hardware.simulated
    settings = job.project.settings
    record.shard = "/".join(map(str, plan.shard)) if plan.shard else None
    record.pytest_args = redact.arguments(job.options.pytest_args)
    record.env = replay.variables(job.env, settings)
    record.settings = replay.settings_of(settings, job.flavor)
    record.max_skipped = settings.max_skipped
    record.runner_digest = workflow.runner_digest(job.project, record.job)
    artifacts.save(record)
    choice = _choice_for(job, plan)

    def announce() -> None:
        record.simulation = simulation.initial_result(plan.simulation, choice.absence)
        summary.banner(record)

    lock = found = None
    if job.request:
        choice.check_availability(job.request, job.python)
    elif plan.simulation:
        found = installed.inspect(plan)
        choice.update_from_installed(found.libtpu_version is not None)
    announce()
    _warn(job, plan)
    if job.request:
        lock = choice.build_venv(job.request, job.python, announce)
        recording.add_lock(record, lock, artifacts)
        artifacts.save(record)
    process.run_each(plan.before_test, plan.cwd, plan.env, settings.command_timeout)

    if found is None or plan.before_test:  # Those commands may have installed packages.
        found = installed.inspect(plan)
    installed.require_test_runner(found, plan)
    if plan.simulation:
        announced = choice.absence
        choice.update_from_installed(found.libtpu_version is not None)
        choice.raise_if_required()
        if choice.absence != announced:
            announce()
    plan = dataclasses.replace(plan, may_use_libtpu=choice.absence is None)
    record.python, record.packages = found.python, found.packages
    record.libtpu_build, record.local_packages = found.libtpu_build, sorted(found.local_packages)
    if lock:
        verify.installed(lock, found.packages)
    else:  # In the user's own Python, modules may be imported from anywhere.
        found = dataclasses.replace(found, origins={})
    artifacts.save(record)
    summary.versions(record, plan.is_verbose)
    if job.before_tests:
        job.before_tests(record)
    halt.before_tests(settings, job.name, lambda: (plan.cwd, plan.shell_env))

    def advise() -> None:
        import_advice.add(job.project, job.python, record, has_own_venv=lock is not None)

    if draft := drafts.for_run(job.project, redaction.of_record(record, artifacts.secrets)):
        plan = dataclasses.replace(plan, unchanged=tuple(test.id for test in draft.tests))
    with plan.target.claim():
        try:
            run.phases(job.project, plan, found, record, artifacts, advise)
        finally:
            if draft:
                unchanged.settle(record, draft)
    if plan.simulation and plan.simulation.compile_check and record.compile_check:
        record.compile_check.min_kernels = settings.min_kernels
    evidence = verdict.Evidence(
        record,
        only_lists=plan.only_lists,
        named_tests=[name for phase in plan.phases for name in phase.only or ()],
        allows_failure=bool(job.flavor and job.flavor.allow_failure),
        simulation_breakage=simulation.breakage(
            job.project, plan.simulation, record, job.is_strict
        ),
    )
    if objection := verdict.judge(evidence):
        raise objection
    if plan.only_lists:
        record.status = RunStatus.LISTED
