"""Build one CUDA cell, run the project's own tests, and then check the linkage."""

import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from accelci import config, files, log, process, redact
from accelci.accelerators.cuda import CudaAccelerator
from accelci.config.cuda import CudaBuild
from accelci.cudart import cells, check, collect, policy, toolkit
from accelci.errors import AccelciError, CheckFailed
from accelci.flavors import interpreter, lockfile, own_indexes
from accelci.flavors.install import installed_lock, lock_stamp
from accelci.flavors.lockfile import Lock
from accelci.flavors.uv import Uv
from accelci.hardware.machine import Machine
from accelci.jobs import recording
from accelci.records.artifacts import Artifacts
from accelci.records.model import BuildResult, Record
from accelci.workflow import halt


@dataclass(frozen=True)
class BuildJob:
    project: config.Project
    build: CudaBuild
    cell: cells.Cell
    python: Path
    lock: Lock | None = None
    keep_installed: bool = False  # Set by `nox -R`. Also keeps the build folder.

    @property
    def venv(self) -> Path:
        return self.python.parents[1]

    @property
    def folder(self) -> Path:
        return self.venv / "build"

    @property
    def source(self) -> Path:
        return (self.project.root / self.build.source_dir).resolve()

    @property
    def uses_wheels(self) -> bool:
        return self.cell.mode is not None and self.build.toolkit == "pypi"

    @property
    def cuda(self) -> Path | None:
        if self.cell.mode is None:
            return None
        return self.venv / "cuda" if self.uses_wheels else toolkit.on_system(os.environ)

    def recipe(self) -> cells.Recipe:
        jobs = Machine.detect(Path("/")).cpus
        return cells.recipe(
            self.build, self.cell, self.source, self.folder, self.cuda, jobs, os.environ
        )


def show(job: BuildJob) -> None:
    recipe = job.recipe()
    log.info(f"{job.cell.label}, in {job.folder}, with the toolkit in {job.cuda}")
    for command in (*recipe.bootstrap, *recipe.build, *recipe.test):
        log.info(f"  {redact.command(command)}")
    if job.cell.mode:
        log.info(f"  accelci cudart.check --mode {job.cell.mode} {shlex.join(job.build.check)}")


def install(job: BuildJob) -> Lock:
    stamp = lock_stamp(job.python)
    if job.keep_installed and not job.lock and (lock := installed_lock(job.python)):
        if ("cuda-toolkit" in lock.versions) == job.uses_wheels:
            return lock
    uv = Uv(job.project, interpreter.inspect(job.python))
    wanted = [toolkit.requirement(job.build.toolkit_version)] if job.uses_wheels else []
    wanted += job.build.dependencies
    ties = uv.uv_project.ties(uv.interpreter.markers, ())
    with log.step("Install the build's tools"):
        lock = job.lock or Lock({}, ())
        if wanted and not job.lock:
            args, goal = ["--generate-hashes"], "resolve the toolkit"
            output, _ = own_indexes.resolve(uv, ties, wanted, args, {}, None, goal)
            lock = lockfile.parse(output, "uv's output")
        stamp.unlink(missing_ok=True)
        with own_indexes.for_lock(lock.entries, ties) as pyproject:
            text, option = lock.for_uv(uv.interpreter.markers), "--allow-empty-requirements"
            uv.pip("sync", "-", *pyproject, option, goal="install the toolkit", text_in=text)
        if job.uses_wheels:
            toolkit.from_wheels(job.venv, job.venv / "cuda")
        files.write_text(stamp, str(lock))
    return lock


def run(job: BuildJob) -> None:
    folder = recording.artifacts_folder(job.project, job.cell.session)
    record = Record(
        job.cell.session, CudaAccelerator.name, build=BuildResult(job.cell.label, job.cell.mode)
    )
    settings, env = job.project.settings, dict(os.environ)
    with (
        recording.exclusive(folder),
        halt.on_failure(settings, record.name, lambda: (job.source, env)),
        recording.recorded(job.project, record, folder) as artifacts,
    ):
        assert record.build is not None
        recipe, cuda = job.recipe(), job.cuda
        recording.add_lock(record, install(job), artifacts)
        env["PATH"] = process.path_with(job.python.parent, env)
        if cuda:
            record.build.toolkit_version = toolkit.version(cuda)
            record.build.toolkit = job.build.toolkit
            log.info(f"{job.cell.label}: CUDA {record.build.toolkit_version} ({job.build.toolkit})")
            env |= toolkit.environment(cuda, env)
        env |= recipe.env
        halt.before_tests(settings, record.name, lambda: (job.source, env))

        if job.folder.exists() and not job.keep_installed:
            shutil.rmtree(job.folder)  # What an earlier build left must not pass for this one's.
        job.folder.mkdir(exist_ok=True)
        process.run_each(recipe.bootstrap, job.source, env, settings.command_timeout)
        process.run_each(recipe.build, job.folder, env, settings.command_timeout)
        try:
            process.run_each(recipe.test, job.folder, env, settings.command_timeout)
        except CheckFailed as error:
            try:
                _check_linkage(job, record.build, env, artifacts)  # Often shows why tests fail.
            except AccelciError as linkage:
                raise CheckFailed(f"{error}\n{linkage}") from None
            raise
        _check_linkage(job, record.build, env, artifacts)
    log.info(f"{job.cell.label}: passed")


def _check_linkage(
    job: BuildJob, built: BuildResult, env: Mapping[str, str], artifacts: Artifacts
) -> None:
    if built.toolkit_version is None:
        return
    major = int(built.toolkit_version.partition(".")[0])
    # Only a shared build's binaries always reveal their CUDA version.
    expected = major if built.mode == "shared" else None
    rules = policy.Rules(built.mode, expected, job.build.allow_symbols, job.build.strict)
    selection = collect.Filter(exclude=job.build.check_exclude)
    with log.step(f"Check that the linkage is {built.mode}"):
        library_path = env["LD_LIBRARY_PATH"].split(os.pathsep)
        report = check.check(job.build.check, job.folder, rules, selection, library_path)
        artifacts.write("linkage.json", report.as_json())
        report.show()
        report.conclude()
