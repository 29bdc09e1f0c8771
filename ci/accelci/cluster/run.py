"""Deploy to the connected hosts, run the steps and collect their results."""

import contextlib
import random
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from accelci import log
from accelci.account import exit_codes
from accelci.cluster import commands, pytest_steps, steps, transfer
from accelci.cluster.hosts import Hosts
from accelci.cluster.planning import ClusterPlan
from accelci.cluster.scripts import Scripts
from accelci.config.cluster import Step
from accelci.errors import CheckFailed, Unavailable
from accelci.hardware.confinement import ProcessGrid
from accelci.records import junit
from accelci.records.artifacts import Artifacts
from accelci.records.model import StepResult, StepStatus, TestResult
from accelci_pytest.protocol import Outcome

_NO_REPORT = "The rank ended before pytest wrote a report."


@dataclass(frozen=True)
class Payload:
    tree: Path
    venv: transfer.Venv | None = None
    venv_archive: Path | None = None  # Local nodes use the venv where it is.

    @property
    def venv_on_hosts(self) -> str | None:
        if self.venv_archive:
            return "venv"
        return str(self.venv.folder) if self.venv else None


class RankSimulation(Protocol):
    """Makes the Python ranks of a step into hosts of a simulated TPU."""

    def prepare(self, grid: ProcessGrid, seconds: float) -> Path:
        """Return the path of the simulation plan that each rank reads."""

    def left_out(self) -> str | None:
        """Say why the CPU did not run all of the last step's programs, if it did not."""


class Deployment:
    def __init__(
        self,
        plan: ClusterPlan,
        hosts: Hosts,
        payload: Payload,
        artifacts: Artifacts,
        simulation: RankSimulation | None,
        max_skipped: float,
    ) -> None:
        self._simulation, self._max_skipped = simulation, max_skipped
        self._plan, self._hosts, self._payload, self._artifacts = plan, hosts, payload, artifacts
        self._expected_junit: dict[str, str] = {}
        self._caveat: str | None = None  # Why the last step has proved less than it should.

    def deploy(self) -> None:
        with log.step(f"Deploy to {len(self._hosts.all)} nodes"):
            transfer.send(self._hosts, "unpack the working tree", self._payload.tree)
            if self._payload.venv and self._payload.venv_archive:
                transfer.send_venv(self._hosts, self._payload.venv, self._payload.venv_archive)

    def steps(self, results: list[StepResult], end_of_life: float) -> None:
        for number, (step, result) in enumerate(
            zip(self._plan.cluster.steps, results, strict=True)
        ):
            if not step.enabled:
                continue
            start, left = time.monotonic(), end_of_life - time.monotonic()
            result.status = StepStatus.UNFINISHED
            try:
                with log.step(f"Step {step.name}, on {step.on}"):
                    code = self._step(step, number, min(step.timeout, max(left, 0)), result)
            finally:
                result.seconds = round(time.monotonic() - start, 3)
            is_too_late = time.monotonic() >= end_of_life
            left_out = self._simulation.left_out() if self._simulation else None
            caveat = left_out or self._caveat
            if result.cause is None and caveat:
                result.status, result.cause = StepStatus.WARNING, caveat
            elif result.cause is None:
                result.status = StepStatus.PASSED
            elif (step.continue_on_error or code in step.warn_exit_codes) and not is_too_late:
                result.status = StepStatus.WARNING
                log.warning(f"The step {step.name} failed, which is allowed: {result.cause}.")
            else:
                result.status = StepStatus.FAILED
                limit = " The cluster's max-lifetime is over." if is_too_late else ""
                raise CheckFailed(f"The step {step.name} failed: {result.cause}.{limit}")

    def _step(self, step: Step, number: int, seconds: float, result: StepResult) -> int | None:
        plan, hosts, payload = self._plan, self._hosts, self._payload
        addresses = [host.address for host in hosts.all]
        grid = plan.tpu.grid(step, addresses, plan.place) if plan.tpu else None
        simulation = None
        if self._simulation and grid and commands.split_python(step.run):
            simulation = self._simulation.prepare(grid, step.timeout)
        elif self._simulation and step.is_one_job:
            log.warning(f"The ranks of {step.name} are not simulated, and see plain CPUs.")
        scripts = Scripts(
            cluster=plan.cluster,
            accelerator=plan.accelerator,
            step=step,
            number=number,
            hosts=hosts.all,
            env=plan.env,
            venv=payload.venv_on_hosts,
            coordinator_port=plan.cluster.coordinator_port or _pick_port(hosts.is_local),
            signature=f"accelci-exit-{secrets.token_hex(4)}",
            is_local=hosts.is_local,
            platforms=plan.platforms,
            grid=None if self._simulation else grid,
            simulation=simulation,
        )
        if scripts.pytest_args is None and commands.mentions_pytest(step.run):
            log.warning(
                f"Only the exit code of {step.name} is judged. Start its `run` with pytest."
            )
        if step.is_one_job and commands.is_plain_pytest(step.run):
            for rank, host in enumerate(scripts.ranks):
                name = f"{transfer.folder_of(host)}/{scripts.junit_name(rank)}"
                self._expected_junit[name] = f"rank {rank} of {step.name}"
        self._caveat, started = None, time.time()
        code = steps.run(hosts, plan.access, scripts, seconds, self._artifacts, result)
        return self._judge_tests(scripts, result, started, code) if scripts.runs_tests else code

    def _judge_tests(
        self, scripts: Scripts, result: StepResult, started: float, code: int | None
    ) -> int | None:
        pytest_steps.add_accounts(self._hosts, scripts, result, started, self._artifacts.secrets)
        if not all(rank.pytest for rank in result.ranks):
            self._caveat = pytest_steps.TOO_OLD
        if not (objection := pytest_steps.objection(scripts, result, self._max_skipped)):
            return code
        is_only_fault = result.cause is None or code in scripts.step.warn_exit_codes
        result.cause = "; ".join(filter(None, [objection, result.cause]))
        return exit_codes.FAILED if is_only_fault else code

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Collect the results however the block ends. Failing to do so fails a passing run."""
        try:
            yield
        except BaseException as error:
            for problem in self._collect(is_cancelled=isinstance(error, KeyboardInterrupt)):
                log.warning(problem)
            raise
        if problems := self._collect(is_cancelled=False):
            raise Unavailable("\n".join(problems))

    def _collect(self, is_cancelled: bool) -> list[str]:
        with log.step("Collect the results"):
            problems = transfer.collect(self._hosts, self._artifacts, is_cancelled)
        for name, rank in self._expected_junit.items():
            # A rank that hangs in a collective cannot write its own report.
            if not junit.is_whole(self._artifacts.folder / name):
                stopped = TestResult(f"accelci::{rank}", Outcome.ERROR, message=_NO_REPORT)
                scratch = self._hosts.scratch / "junit.xml"
                junit.write_new(scratch, [stopped], 0)
                self._artifacts.write_junit(name, scratch)
        return problems


def _pick_port(is_local: bool) -> int:
    if not is_local:  # Stay below Linux's ephemeral ports.
        return random.randrange(20000, 30000)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
