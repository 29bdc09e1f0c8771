"""Check that JAX and its devices are the ones asked for, without keeping a chip from the tests.

A TPU chip serves one process at a time, and a test may want it for a server. So a helper process
checks the hardware before the tests, and the worker checks its own backend once a test starts it.
"""

import dataclasses
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

import pytest

from accelci_pytest import backend_probe
from accelci_pytest.protocol import Backend, EnvironmentProblem, FailedHoldingChip, PluginPlan

_MAX_ERROR_LINES = 30
_DEVICE_VARIABLE_PREFIXES = ("JAX_", "XLA_", "TPU_", "LIBTPU_", "CUDA_", "PJRT_")


class BackendCheck:
    def __init__(
        self,
        plan: PluginPlan,
        has_started: Callable[[], bool | None],
        objection: Callable[[Any], str | None] | None,
    ) -> None:
        """`has_started` tells whether JAX's backend has started, or gives None if it cannot tell.

        `objection` says why a device is not the simulation's. Only a simulation has one.
        """
        self._plan, self._has_started, self._objection = plan, has_started, objection
        self._is_on_hardware = plan.backend != "cpu"
        self._worker = plan.worker_title(os.environ.get("PYTEST_XDIST_WORKER", "main"))
        self._checked = False

    @pytest.hookimpl(tryfirst=True)  # Before xdist reports the worker ready.
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Starting JAX any earlier would break modules that configure it as they are imported.
        problem = self._misplaced_module()
        simulation = self._plan.simulation
        if not problem and session.items and not session.config.getoption("collectonly"):
            if self._is_on_hardware and not self._has_started():
                problem = self._problem_in_helper(session.config)
            elif self._is_on_hardware or (
                simulation and (simulation.compile_check or "jax" in sys.modules)
            ):
                problem = self._problem_here()
        elif not problem and session.testsfailed:
            problem = _broken_jax()
        if problem:
            self._plan.emit(EnvironmentProblem(problem))
            pytest.exit(problem, returncode=pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if self._is_on_hardware and not self._checked and self._has_started():
            if problem := self._misplaced_module() or self._problem_here():
                self._plan.emit(EnvironmentProblem(problem))
                item.session.shouldstop = problem
        if report.failed and self._checked and self._plan.chip_nodes:
            self._plan.emit(FailedHoldingChip(item.nodeid))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # CPUs are checked only this late: JAX has no fallback there, and tests may set the count.
        unchecked = not self._checked and session.testscollected and "jax" in sys.modules
        if unchecked and not session.config.getoption("collectonly"):
            problem = self._misplaced_module()
            if not problem and not (self._is_on_hardware and self._has_started() is False):
                problem = self._problem_here()
            if problem:
                self._plan.emit(EnvironmentProblem(problem))

    def _misplaced_module(self) -> str | None:
        for name, folder in self._plan.origins.items():
            file = getattr(sys.modules.get(name), "__file__", None)
            if file and not Path(file).resolve().is_relative_to(Path(folder).resolve()):
                return (
                    f"The tests import {name} from {file}, not the one installed in {folder}. "
                    "Check PYTHONPATH, or set working-directory to a folder without the sources."
                )
        return None

    def _problem_in_helper(self, config: pytest.Config) -> str | None:
        """Check in a helper process, once for each lane and choice of devices: it takes seconds."""
        lane = getattr(config, "workerinput", {}).get("accelci_lane", self._plan.first_lane)
        env = {**os.environ, **_configured_platforms()}
        choice = sorted(
            item for item in env.items() if item[0].startswith(_DEVICE_VARIABLE_PREFIXES)
        )
        digest = hashlib.sha256(repr(choice).encode()).hexdigest()
        if (done := self._plan.in_phase_folder(f"backend-of-lane-{lane}-{digest}")).exists():
            return None
        if not (problem := self._problem_with(_described_by_helper(env))):
            done.touch()
        return problem

    def _problem_here(self) -> str | None:
        self._checked = True
        return self._problem_with(backend_probe.describe())

    def _problem_with(self, description: Mapping[str, Any]) -> str | None:
        plan = self._plan
        if "error" in description:
            return f"JAX cannot start its {plan.backend} backend: {description['error']}"
        found = Backend(**description)
        # Only the version names a GPU's make.
        if found.platform == "gpu" and plan.backend in found.version.lower():
            found = dataclasses.replace(found, platform=plan.backend)
        if plan.simulation and found.platform == "tpu":  # Never record a simulated TPU as real.
            kind, version = f"simulated {found.kind}", f"simulated {found.version}"
            found = Backend("cpu", kind, found.devices, version)
        plan.emit(found)
        if found.platform != plan.backend:
            return (
                f"JAX runs on {found.platform}, not on {plan.backend}, in worker {self._worker}. "
                "Check JAX_PLATFORMS, conftest.py and that the accelerator's plugin is installed."
            )
        if self._objection and (why := self._objection(sys.modules["jax"].local_devices()[0])):
            return why
        if plan.devices not in (None, found.devices):
            return (
                f"Worker {self._worker} sees {found.devices} {found.platform} devices, not "
                f"{plan.devices}. Check for a conftest.py or test module that chooses devices "
                "itself."
            )
        return None


def _configured_platforms() -> dict[str, str]:
    """Return JAX's platform settings as variables. After its import, only its config counts."""
    values = getattr(getattr(sys.modules.get("jax"), "config", None), "values", {})
    names = ("jax_platforms", "jax_platform_name")
    return {name.upper(): values[name] or "" for name in names if name in values}


def _described_by_helper(env: Mapping[str, str]) -> Any:
    done = subprocess.run(
        [sys.executable, backend_probe.__file__, *map(str, sys.path)],
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    # A runtime may print on its way out, or crash after it has answered.
    if answer := done.stdout.partition(backend_probe.ANSWER)[2]:
        return json.loads(answer.partition("\n")[0])
    ending = "\n".join(done.stderr.strip().splitlines()[-_MAX_ERROR_LINES:])
    return {"error": f"its process ended with {done.returncode}.\n{ending}".strip()}


def _broken_jax() -> str | None:
    """Say why JAX cannot be imported, which is the environment's fault and not the tests'."""
    try:
        if importlib.util.find_spec("jax"):
            importlib.import_module("jax")
    except Exception as error:
        return f"JAX cannot be imported: {type(error).__name__}: {error}"
    return None
