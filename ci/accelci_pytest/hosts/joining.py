"""Make a pytest process into one host of the slice, before any conftest can import JAX."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import pytest

from accelci_pytest.hosts.first_host import FirstHost, join_variables
from accelci_pytest.hosts.joint_reports import JointReports
from accelci_pytest.hosts.journals import Journals
from accelci_pytest.hosts.lockstep import START, Lockstep, has_ended_session
from accelci_pytest.hosts.same_tests import SameTests
from accelci_pytest.imports import after_import
from accelci_pytest.jax_job import JaxJob
from accelci_pytest.protocol import PluginPlan
from accelci_pytest.suite import cov
from accelci_pytest.suite.deadline import Deadline
from accelci_pytest.suite.session_failures import ExitStatus

FOLDER_OPTION = "--accelci-hosts"  # Every host but the first gets it.
_EXIT_SECONDS = 60
# A wait with a shorter timeout is no stall: it ends by itself, and a test may expect just that.
_LONG_WAIT_SECONDS = 30
_DEBUGGER_OPTIONS = ("--pdb", "--trace")


class JoinedHost(NamedTuple):
    lockstep: Lockstep
    parts: list[object]  # For pytest to register.


def follows_another_host(config: pytest.Config) -> bool:
    return bool(config.known_args_namespace.accelci_hosts)


def join(plan: PluginPlan, config: pytest.Config) -> JoinedHost:
    host = _as_later_host(plan, config) if follows_another_host(config) else _as_first(plan, config)
    after_import("jax", JaxJob(joins_on_import=True, shutdown_seconds=_EXIT_SECONDS).prepare)
    after_import("jax", lambda: _watch_waits(host.lockstep.waiting))
    config.pluginmanager.register(_SameWorker(host.lockstep))
    host.parts.extend([SameTests(host.lockstep), JointReports(plan, host.lockstep)])
    return host


def _as_first(plan: PluginPlan, config: pytest.Config) -> JoinedHost:
    folder = tempfile.mkdtemp(prefix="hosts-", dir=plan.folder)
    journals = Journals(folder, plan.hosts, 0)
    given = config.invocation_params.args
    is_interactive = plan.in_process and (
        os.isatty(0) or any(arg in _DEBUGGER_OPTIONS for arg in given)
    )
    first = FirstHost(plan, folder, journals, is_interactive)
    os.environ.update(join_variables(plan.hosts))
    args = [arg for arg in given if arg not in _DEBUGGER_OPTIONS]
    ours = [f"{FOLDER_OPTION}={folder}", "--numprocesses=0", "--junitxml="]
    at = args.index("--") if "--" in args else len(args)
    if cov.is_on(config):
        ours.append("--no-cov")
    first.start_others([*plan.pytest_command, *args[:at], *ours], paths=args[at:])
    return JoinedHost(Lockstep(journals, first.give_up), [first])


def _as_later_host(plan: PluginPlan, config: pytest.Config) -> JoinedHost:
    folder, number = config.known_args_namespace.accelci_hosts, int(os.environ["JAX_PROCESS_ID"])
    lockstep = Lockstep(Journals(folder, plan.hosts, number))
    # Move host 0's pipe off standard input, which pytest's capture replaces and tests may read.
    first_host, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    threading.Thread(target=_end_with_first_host, args=(first_host,), daemon=True).start()
    threading.Thread(
        target=_exit_if_session_unfinished, args=(lockstep.journals,), daemon=True
    ).start()
    stacks = Deadline(dataclasses.replace(plan, folder=folder), f"host-{number}")
    return JoinedHost(lockstep, [stacks, ExitStatus(plan, is_worker=True)])


class _SameWorker:
    """Make every host look like host 0's xdist worker, so that no plugin writes reports there."""

    def __init__(self, lockstep: Lockstep) -> None:
        self._lockstep = lockstep

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        own = getattr(config, "workerinput", {})
        first = self._lockstep.end_step(START, {"worker": own})[0].get("worker")
        if first and not own:
            config.workerinput, config.workeroutput = first, {}
        return (yield)


def _end_with_first_host(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _exit_if_session_unfinished(journals: Journals) -> None:
    # After a conftest has failed, JAX would keep the process from exiting until the others do.
    threading.main_thread().join()
    if not has_ended_session(journals.hosts[journals.own]):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def _watch_waits(waiting: Callable[[str], AbstractContextManager[None]]) -> None:
    with contextlib.suppress(ImportError, AttributeError):  # The test's deadline still applies.
        from accelci_pytest.simulation.jax_internals import coordinator

        coordinator.watch_long_waits(_LONG_WAIT_SECONDS, waiting)
