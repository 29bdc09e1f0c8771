"""Start the other hosts from host 0, and end all of them if one dies or they get stuck.

xdist then replaces host 0, which starts the others anew for the remaining tests.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Generator, Sequence
from pathlib import Path
from time import sleep  # A test may replace `time.sleep`.
from typing import Any, NoReturn

import pytest

from accelci_pytest.hosts.journals import Journals
from accelci_pytest.hosts.lockstep import has_ended_session
from accelci_pytest.hosts.stalls import Stalls
from accelci_pytest.protocol import PluginPlan, SuiteProblem, activity, files

_LOOPBACK = "127.0.0.1"
_INTERVAL = 0.1
_MAX_FRAMES, _MAX_OUTPUT_LINES = 4, 15
_DIAGNOSIS_FILE = "diagnosis-of-the-hosts"
_HIDDEN_FRAMES = (
    "/accelci_pytest/",
    "/site-packages/jax/",
    "/pytest/",
    "/unittest/",
    "/contextlib.py",
    "<frozen",
)


def join_variables(count: int) -> dict[str, str]:
    """Return the variables of a cluster's first rank, with a coordinator on a free port."""
    with socket.create_server((_LOOPBACK, 0)) as listener:
        address = f"{_LOOPBACK}:{listener.getsockname()[1]}"
    return {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": str(count),
        "JAX_PROCESS_ID": "0",
        "no_grpc_proxy": _LOOPBACK,  # gRPC would send even loopback traffic to a proxy.
    }


class FirstHost:
    def __init__(
        self, plan: PluginPlan, folder: str, journals: Journals, is_interactive: bool
    ) -> None:
        self._plan, self._folder, self._journals = plan, folder, journals
        # Someone may be sitting at a breakpoint, so an interactive test has no deadline.
        self._stalls = Stalls(journals, 0 if is_interactive else plan.test_timeout)
        self._others: dict[int, subprocess.Popen[bytes]] = {}
        self._test = ""
        self._test_start: float | None = None
        self._is_debugging = False
        self._ending = threading.Lock()

    def start_others(self, argv: Sequence[str], paths: Sequence[str]) -> None:
        for host in range(1, len(self._journals.hosts)):
            own_basetemp = f"--basetemp={self._folder}/temporary-{host}"
            with Path(self._output(host)).open("wb") as output:
                self._others[host] = subprocess.Popen(
                    [*argv, own_basetemp, *paths],
                    env={**os.environ, **self._variables_of(host)},
                    stdin=subprocess.PIPE,  # It closes when this process ends, however it does.
                    stdout=output,
                    stderr=output,
                )
        threading.Thread(target=self._watch, daemon=True).start()

    def _variables_of(self, host: int) -> dict[str, str]:
        variables = {"JAX_PROCESS_ID": str(host)}
        if seed := self._plan.lanes[0].get("PYTHONHASHSEED"):  # Only a seed that accelci chose.
            variables["PYTHONHASHSEED"] = str(int(seed) + host)
        return variables

    def _output(self, host: int) -> str:
        return f"{self._folder}/output-{host}.txt"

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._test, self._test_start = item.nodeid, activity.now()
        try:
            return (yield)
        finally:
            self._test_start, self._is_debugging = None, False

    def pytest_enter_pdb(self) -> None:
        self._is_debugging = True

    def _watch(self) -> None:
        try:
            while not (diagnosis := self._diagnose()):
                sleep(_INTERVAL)
        except Exception as error:  # Without this thread, a stuck host would go unnoticed.
            diagnosis = f"accelci has lost track of the hosts: {error!r}"
        self.give_up(diagnosis)

    def _diagnose(self) -> str | None:
        codes = {host: process.poll() for host, process in self._others.items()}
        self._journals.catch_up()
        for host, code in codes.items():
            if code is not None and (code < 0 or not self._has_ended_session(host)):
                return self._describe_death(host, code)
        if not (threading.main_thread().is_alive() or self._has_ended_session(0)):
            return "Host 0 ended before its session did."
        if self._is_debugging or self._has_ended_session(0, *codes):
            return None
        reason = self._stalls.reason(activity.now(), self._test_start)
        return self._stalls.diagnosis(reason, self._stack_now) if reason else None

    def _has_ended_session(self, *hosts: int) -> bool:
        return all(has_ended_session(self._journals.hosts[host]) for host in hosts)

    def _describe_death(self, host: int, code: int) -> str:
        how = f"crashed: {signal.strsignal(-code)}" if code < 0 else f"exited with {code}"
        details = self._stack(host)
        if not details and not self._test_start:
            output = files.read(self._output(host)).decode(errors="replace")
            details = "\n".join(output.splitlines()[-_MAX_OUTPUT_LINES:])
        return f"Host {host} {how}.\n{details}".strip()

    def _stack_now(self, host: int) -> str:
        if host:  # The signal makes the host write its stack, and then ends it.
            self._others[host].send_signal(activity.STACK_SIGNAL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._others[host].wait(activity.STACK_SECONDS)
        else:
            frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
            lines = (
                f'  File "{f.f_code.co_filename}", line {n} in {f.f_code.co_name}\n'
                for f, n in frames
            )
            path = str(activity.stack_file(self._folder, "host-0"))
            files.write_whole(path, "".join(lines).encode(errors="replace"), self._folder)
        return self._stack(host)

    def _stack(self, host: int) -> str:
        """Return the innermost frames of the main thread, which a dump of all threads has last."""
        dump = activity.stack_of(self._folder, f"host-{host}")
        lines = dump.rpartition("(most recent call first):")[2].splitlines()
        frames = (line for line in lines if line.startswith("  File "))
        shown = [frame for frame in frames if not any(part in frame for part in _HIDDEN_FRAMES)]
        return "\n".join(shown[:_MAX_FRAMES])

    def give_up(self, diagnosis: str) -> NoReturn:
        """Report the diagnosis and end all hosts, this one included."""
        self._ending.acquire()  # Only the first diagnosis counts.
        if self._test_start and not self._plan.in_process:
            path = f"{self._plan.folder}/{_DIAGNOSIS_FILE}"
            files.write_whole(path, diagnosis.encode(errors="backslashreplace"), self._folder)
        else:
            during = f"The run ended in {self._test}. " if self._test_start else ""
            self._plan.emit(SuiteProblem(during + diagnosis))
        for process in self._others.values():
            process.kill()
        os._exit(1)


class FirstHostEndings:
    """In xdist's controller, make host 0's diagnosis the message of the test that it died in."""

    def __init__(self, plan: PluginPlan) -> None:
        self._path = Path(plan.folder, _DIAGNOSIS_FILE)

    @pytest.hookimpl(trylast=True)
    def pytest_handlecrashitem(self, report: Any) -> None:
        if self._path.exists():
            report.longrepr = self._path.read_text(encoding="utf-8")
            self._path.unlink()
        else:
            report.longrepr = f"Host 0: {report.longrepr}"
