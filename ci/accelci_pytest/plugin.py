"""The entry point for test runs, which gives each process the parts that its role needs."""

import functools
import os
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

from accelci_pytest import jax_job, xla_cache
from accelci_pytest.hosts import joining
from accelci_pytest.hosts.first_host import FirstHostEndings
from accelci_pytest.imports import after_import
from accelci_pytest.protocol import PluginPlan, SuiteProblem
from accelci_pytest.simulation import check, levels, subprocesses
from accelci_pytest.simulation.cost.keeper import CostKeeper
from accelci_pytest.simulation.findings import Ledger
from accelci_pytest.simulation.fixture import CompilerFixture, tpu_compiler
from accelci_pytest.simulation.simulator import Simulator
from accelci_pytest.simulation.stand_in_users import StandInUsers
from accelci_pytest.suite import cov
from accelci_pytest.suite.accounting import Accounting
from accelci_pytest.suite.backend import BackendCheck
from accelci_pytest.suite.device_questions import DeviceQuestions
from accelci_pytest.suite.failure_causes import dependency_note
from accelci_pytest.suite.fresh_files import FreshFiles
from accelci_pytest.suite.last_failed import LastFailed
from accelci_pytest.suite.reports import ReportMarks
from accelci_pytest.suite.selection import Selection
from accelci_pytest.suite.sendable import SendableText
from accelci_pytest.suite.workers import Workers

__all__ = ["tpu_compiler"]  # pytest finds the fixture here.
_STARTED = pytest.StashKey[tuple[PluginPlan, list[object]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accelci-plan", help="set by accelci")
    parser.addoption(joining.FOLDER_OPTION, help="set by accelci")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Generator[None]:
    plan = PluginPlan.read(Path(early_config.known_args_namespace.accelci_plan))
    if not joining.follows_another_host(early_config):  # Host 0 reports for all.
        early_config.pluginmanager.register(Accounting(plan, tells_failures_apart=True))
        cov.span_phases(plan, early_config, args)
    runs_tests = plan.in_process or "PYTEST_XDIST_WORKER" in os.environ
    parts = _test_process_parts(plan, early_config) if runs_tests else []
    if plan.run_has_several_hosts and not (runs_tests and plan.hosts > 1):
        after_import("jax", jax_job.stay_alone)
    early_config.stash[_STARTED] = plan, parts
    try:
        return (yield)
    except pytest.UsageError:
        raise
    except Exception as error:  # pytest would exit as if its arguments were wrong.
        note = dependency_note(error.__cause__ or error)
        plan.emit(SuiteProblem(f"A conftest failed to load: {error}{note}"))
        for part in parts:
            if isinstance(part, Simulator):  # Our hooks may be the cause.
                part.prove_if_started()
        raise


def _test_process_parts(plan: PluginPlan, config: pytest.Config) -> list[object]:
    """Make a test process's plugins. Call it before the conftests load, which may import JAX."""
    level = levels.for_plan(plan)
    ledger, objection, questions = Ledger(), None, None
    parts: list[object] = [CompilerFixture(plan, level, ledger)]
    if plan.xla_cache:
        after_import("jax", functools.partial(xla_cache.enable, plan.xla_cache))
    if wanted := plan.simulation:
        simulator = Simulator(plan, wanted, level, ledger)
        users = StandInUsers(ledger, wanted.cpu_time_limit, plan.test_timeout)
        parts += [simulator, users, check.CompileCheck(wanted.exempt, simulator, ledger, users)]
        objection = simulator.objection_to
        subprocesses.watch(plan)
        if wanted.keeps_cost and not joining.follows_another_host(config):
            parts.append(CostKeeper(plan, ledger))
        if plan.fingerprints and not joining.follows_another_host(config):
            from accelci_pytest.simulation.fingerprints.keeper import FingerprintKeeper

            parts.append(FingerprintKeeper(plan, plan.fingerprints, simulator, ledger))
    if plan.may_defer:
        questions = DeviceQuestions(plan)
        parts.append(questions)
        after_import("jax", functools.partial(_watch_device_questions, questions, plan))
    fresh_files = FreshFiles(plan, config)
    if plan.fresh_paths:
        parts.append(fresh_files)
    parts.append(BackendCheck(plan, _backend_has_started, objection))
    parts.append(Selection(plan, questions, fresh_files.set_aside))
    if plan.hosts > 1:  # The host's hooks come last, so that they wrap all the others.
        host = joining.join(plan, config)
        ledger.meet_other_hosts = host.lockstep.before_program
        parts += host.parts
    return parts


def _backend_has_started() -> bool | None:
    if "jax" not in sys.modules:
        return False
    try:
        from accelci_pytest.simulation.jax_internals import backends

        return backends.have_started()
    except (ImportError, AttributeError):
        return None


def _watch_device_questions(listener: DeviceQuestions, plan: PluginPlan) -> None:
    try:
        from accelci_pytest.simulation.jax_internals import questions

        questions.watch(listener.note, about_hosts_too=plan.run_has_several_hosts)
    except (ImportError, AttributeError):  # Without the hooks, assume that every test has asked.
        listener.has_asked_here = True


def pytest_configure(config: pytest.Config) -> None:
    plan, parts = config.stash[_STARTED]
    config.addinivalue_line("markers", f"{plan.marker}: needs all devices of the host")
    if not any(isinstance(part, check.CompileCheck) for part in parts):
        config.addinivalue_line("markers", check.MARKER_HELP)
    if not joining.follows_another_host(config):
        is_worker = hasattr(config, "workerinput")
        parts += [SendableText()] if is_worker else _main_process_parts(plan, config)
    for part in parts:
        config.pluginmanager.register(part, f"accelci-{type(part).__name__.lower()}")


def _main_process_parts(plan: PluginPlan, config: pytest.Config) -> list[object]:
    parts: list[object] = []
    if plan.fresh_file:
        parts.append(LastFailed(plan))
    if plan.fresh_file and config.option.basetemp:  # Each pytest empties its basetemp at start.
        config.option.basetemp = f"{Path(config.option.basetemp)}-{plan.first_lane}"
    if plan.marks_reports:
        parts.append(ReportMarks())
    if not plan.in_process:
        parts.append(Workers(plan, config))
    if plan.hosts > 1 and not plan.in_process:
        parts.append(FirstHostEndings(plan))
    return parts
