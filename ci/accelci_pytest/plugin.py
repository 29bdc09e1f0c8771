"""The entry point: it gives each pytest process the parts that its role needs."""

import functools
import os
from collections.abc import Generator

import pytest

from accelci_pytest import cov, xla_cache
from accelci_pytest.backend import BackendCheck
from accelci_pytest.compile_check import check
from accelci_pytest.compile_check.compiler import Compiler
from accelci_pytest.compile_check.fixture import Fixtures
from accelci_pytest.compile_check.programs import Programs
from accelci_pytest.deadline import Deadline
from accelci_pytest.imports import after_import
from accelci_pytest.outcomes import Outcomes
from accelci_pytest.plan import Plan
from accelci_pytest.selection import Selection
from accelci_pytest.simulation import Simulation
from accelci_pytest.workers import Workers

_STARTED = pytest.StashKey[tuple[Plan, list[object]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accelci-plan", help="set by accelci")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    plan = Plan.read(early_config.known_args_namespace.accelci_plan)
    cov.span_phases(plan, early_config, args)
    runs_tests = plan.in_process or "PYTEST_XDIST_WORKER" in os.environ
    early_config.stash[_STARTED] = plan, _test_process_parts(plan) if runs_tests else []
    try:
        return (yield)
    except pytest.UsageError:
        raise
    except Exception as error:  # pytest would exit as if its arguments were wrong.
        plan.emit("problem", message=f"A conftest failed to load: {error}")
        raise


def _test_process_parts(plan: Plan) -> list[object]:
    """Made before any conftest is imported, since one may import JAX."""
    compiler, simulation = Compiler(plan), None
    parts: list[object] = [Fixtures(plan, compiler)]
    if plan.xla_cache:
        after_import("jax", functools.partial(xla_cache.enable, plan.xla_cache))
    if plan.simulated and plan.devices:
        simulation = Simulation(plan.devices)
        if plan.compile_check:
            programs = Programs(compiler, simulation, plan.simulated)
            simulation.start(then=programs.watch)
            parts.append(check.CompileCheck(plan, programs))
        else:
            simulation.start()
    return [*parts, BackendCheck(plan, simulation), Selection(plan)]


def pytest_configure(config: pytest.Config) -> None:
    plan, parts = config.stash[_STARTED]
    config.addinivalue_line("markers", f"{plan.marker}: needs all devices of the host")
    config.addinivalue_line("markers", f"{check.MARKER}: exempt from the TPU compile check")
    if hasattr(config, "workerinput"):
        parts.append(Deadline(plan, config.workerinput["workerid"]))
    else:
        parts += [Outcomes(plan, config)] + [Workers(plan, config)] * (not plan.in_process)
    for part in parts:
        config.pluginmanager.register(part, f"accelci-{type(part).__name__.lower()}")
