"""Make a pytest process into one host of the slice, before any conftest can import JAX."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import pytest

from accelci_pytest.hosts.first_host import FirstHost, join_variables
from accelci_pytest.hosts.journals import Journals
from accelci_pytest.hosts.lockstep import SESSION, Lockstep
from accelci_pytest.hosts.steps import HostSteps
from accelci_pytest.imports import after_import
from accelci_pytest.jax_job import JaxJob
from accelci_pytest.protocol import PluginPlan
from accelci_pytest.suite import cov
from accelci_pytest.suite.deadline import Deadline

FOLDER_OPTION = "--accelci-hosts"  # Every host but the first gets it.
_EXIT_SECONDS = 60
# A shorter wait ends by itself, and a test may be waiting for just that.
_LONG_WAIT_SECONDS = 30
_DEBUGGERS = ("--pdb", "--trace")


class JoinedHost(NamedTuple):
    lockstep: Lockstep
    parts: list[object]  # These are pytest plugins.


def follows_another_host(config: pytest.Config) -> bool:
    return bool(config.known_args_namespace.accelci_hosts)


def join(plan: PluginPlan, config: pytest.Config) -> JoinedHost:
    host = _as_later_host(plan, config) if follows_another_host(config) else _as_first(plan, config)
    after_import("jax", JaxJob(starts_by_itself=True, seconds=_EXIT_SECONDS).prepare)
    after_import("jax", lambda: _watch_waits(host.lockstep.waiting))
    return host


def _as_first(plan: PluginPlan, config: pytest.Config) -> JoinedHost:
    folder = tempfile.mkdtemp(prefix="hosts-", dir=plan.folder)
    journals = Journals(folder, plan.hosts, 0)
    first, lockstep = FirstHost(plan, folder, journals), Lockstep(journals)
    os.environ.update(join_variables(plan.hosts))
    args = [arg for arg in config.invocation_params.args if arg not in _DEBUGGERS]
    ours = [f"{FOLDER_OPTION}={folder}", "--numprocesses=0", "--junitxml="]
    at = args.index("--") if "--" in args else len(args)
    if cov.is_on(config):
        ours.append("--no-cov")
    first.start_others([*plan.pytest_command, *args[:at], *ours], paths=args[at:])
    return JoinedHost(lockstep, [first, HostSteps(lockstep, first.give_up)])


def _as_later_host(plan: PluginPlan, config: pytest.Config) -> JoinedHost:
    folder, number = config.known_args_namespace.accelci_hosts, int(os.environ["JAX_PROCESS_ID"])
    lockstep = Lockstep(Journals(folder, plan.hosts, number))
    # pytest's capture takes standard input over, and the tests must not read ours.
    first_host, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    threading.Thread(target=_end_with_first_host, args=(first_host,), daemon=True).start()
    threading.Thread(target=_end_if_cut_short, args=(lockstep.journals,), daemon=True).start()
    stacks = Deadline(dataclasses.replace(plan, folder=folder), f"host-{number}")
    steps = HostSteps(lockstep, give_up=lambda _: None)
    return JoinedHost(lockstep, [stacks, steps])


def _end_with_first_host(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _end_if_cut_short(journals: Journals) -> None:
    """JAX would keep a process whose pytest never began from exiting, until the others exit."""
    threading.main_thread().join()
    ends = journals.hosts[journals.own].ends
    if not ends or ends[-1].step != SESSION:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


def _watch_waits(waiting: Callable[[str], AbstractContextManager[None]]) -> None:
    with contextlib.suppress(ImportError, AttributeError):  # Then the test's deadline ends them.
        from accelci_pytest.simulation.jax_internals import coordinator

        coordinator.watch_long_waits(_LONG_WAIT_SECONDS, waiting)
