"""This module is the entry point. It gives each pytest process the parts that its role needs."""

import functools
import os
from collections.abc import Generator
from pathlib import Path

import pytest

from accelci_pytest import xla_cache
from accelci_pytest.imports import after_import
from accelci_pytest.protocol import PluginPlan, SuiteProblem
from accelci_pytest.simulation import check
from accelci_pytest.simulation.compiler import Compiler
from accelci_pytest.simulation.devices import Simulation
from accelci_pytest.simulation.fixture import CompilerFixture
from accelci_pytest.simulation.programs import Programs
from accelci_pytest.suite import cov
from accelci_pytest.suite.backend import BackendCheck
from accelci_pytest.suite.deadline import Deadline
from accelci_pytest.suite.outcomes import Outcomes
from accelci_pytest.suite.selection import Selection
from accelci_pytest.suite.workers import Workers

_STARTED = pytest.StashKey[tuple[PluginPlan, list[object]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accelci-plan", help="set by accelci")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    plan = PluginPlan.read(Path(early_config.known_args_namespace.accelci_plan))
    cov.span_phases(plan, early_config, args)
    runs_tests = plan.in_process or "PYTEST_XDIST_WORKER" in os.environ
    early_config.stash[_STARTED] = plan, _test_process_parts(plan) if runs_tests else []
    try:
        return (yield)
    except pytest.UsageError:
        raise
    except Exception as error:  # pytest would exit as if its arguments were wrong.
        plan.emit(SuiteProblem(f"A conftest failed to load: {error}"))
        raise


def _test_process_parts(plan: PluginPlan) -> list[object]:
    """Make the parts that run tests. This comes before the conftests, since one may import JAX."""
    compiler = Compiler(plan, plan.compiler) if plan.compiler else None
    parts: list[object] = [CompilerFixture(plan, compiler)]
    if plan.xla_cache:
        after_import("jax", functools.partial(xla_cache.enable, plan.xla_cache))
    objection = None
    if plan.simulation:
        simulation = Simulation(plan, plan.simulation.tpu)
        objection = simulation.objection_to
        if compiler and plan.simulation.compile_check:
            programs = Programs(compiler, simulation)
            simulation.start(then=programs.watch)
            parts.append(check.CompileCheck(plan, plan.simulation.exempt, programs))
        else:
            simulation.start()
    return [*parts, BackendCheck(plan, objection), Selection(plan)]


def pytest_configure(config: pytest.Config) -> None:
    plan, parts = config.stash[_STARTED]
    config.addinivalue_line("markers", f"{plan.marker}: needs all devices of the host")
    config.addinivalue_line("markers", f"{check.MARKER}: exempt from the TPU compile check")
    if hasattr(config, "workerinput"):
        parts.append(Deadline(plan, config.workerinput["workerid"]))
    else:
        parts.append(Outcomes(plan, config))
        if not plan.in_process:
            parts.append(Workers(plan, config))
    for part in parts:
        config.pluginmanager.register(part, f"accelci-{type(part).__name__.lower()}")
