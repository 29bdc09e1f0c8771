"""This module checks, inside each test process, that JAX and its devices are the ones asked for."""

import importlib.util
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from accelci_pytest.protocol import Backend, EnvironmentProblem, PluginPlan


class BackendCheck:
    def __init__(self, plan: PluginPlan, objection: Callable[[Any], str | None] | None) -> None:
        """`objection` says why a device is not the simulation's. Only a simulation has one."""
        self._plan = plan
        self._objection = objection
        self._worker = os.environ.get("PYTEST_XDIST_WORKER", "main")
        self._checked = False

    @pytest.hookimpl(tryfirst=True)  # This must come before xdist reports the worker ready.
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Starting JAX any earlier would break modules that configure it as they are imported.
        problem = self._misplaced_module()
        simulation = self._plan.simulation
        needs_jax = self._plan.backend != "cpu" or (simulation and simulation.compile_check)
        if not problem and session.items and not session.config.getoption("collectonly"):
            if needs_jax or (simulation and "jax" in sys.modules):
                problem = self._wrong_backend()
        elif not problem and session.testsfailed:
            problem = _broken_jax()
        if problem:
            self._plan.emit(EnvironmentProblem(problem))
            pytest.exit(problem, returncode=pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # On CPUs there is nothing to fall back from, and tests may still choose a device count.
        unchecked = not self._checked and session.testscollected and "jax" in sys.modules
        if unchecked and not session.config.getoption("collectonly"):
            if problem := self._misplaced_module() or self._wrong_backend():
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

    def _wrong_backend(self) -> str | None:
        plan, self._checked = self._plan, True
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                import jax

                devices = jax.local_devices()
        except Exception as error:
            return f"JAX cannot start its {plan.backend} backend: {type(error).__name__}: {error}"
        first = devices[0]
        version = " ".join(first.client.platform_version.split())
        backend = first.platform
        if backend == "gpu" and plan.backend in version.lower():  # Only the version names its make.
            backend = plan.backend
        kind = first.device_kind
        if plan.simulation and backend == "tpu":  # Only the tests may take it for a real one.
            backend, kind, version = "cpu", f"simulated {kind}", f"simulated {version}"
        plan.emit(Backend(backend, kind, len(devices), version))
        if backend != plan.backend:
            return (
                f"JAX runs on {backend}, not on {plan.backend}, in worker {self._worker}. "
                "Check JAX_PLATFORMS, conftest.py and that the accelerator's plugin is installed."
            )
        if self._objection and (objection := self._objection(first)):
            return objection
        if plan.devices not in (None, len(devices)):
            return (
                f"Worker {self._worker} sees {len(devices)} {backend} devices, not {plan.devices}. "
                "Check for a conftest.py or test module that chooses devices itself."
            )
        return None


def _broken_jax() -> str | None:
    """A JAX that cannot be imported is the environment's fault, not that of the tests."""
    try:
        if importlib.util.find_spec("jax"):
            importlib.import_module("jax")
    except Exception as error:
        return f"JAX cannot be imported: {type(error).__name__}: {error}"
    return None
