"""A script that runs one Python rank of a multi-node step, on its node.

Arguments: the kind of step, the signature of a status line, the JUnit file, the step's time
limit, the plan of a simulation or nothing, and then what would follow `python`.
"""

from __future__ import annotations

import functools
import os
import runpy
import signal
import sys
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accelci_pytest.simulation.host import SimulatedHost

# A failed rank waits before it exits, or its peers would fail too and might be taken for the cause.
LINGER_SECONDS = 5


class _WithoutWorkers:
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> None:
        if early_config.pluginmanager.has_plugin("xdist"):
            args.insert(args.index("--") if "--" in args else len(args), "--numprocesses=0")


def _pytest(args: list[str], junit: str, plugins: list[object]) -> object:
    import pytest

    # All ranks must run the same tests in the same order. After a failure they would not.
    ours = ["--exitfirst", "--tb=short", "-p", "no:randomly", f"--junitxml={junit}"]
    return int(pytest.main([*ours, *args], plugins=[_WithoutWorkers(), *plugins]))


def _script(words: list[str]) -> None:
    if words[0] == "-m":
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        exec(compile(words[1], "<string>", "exec"), {"__name__": "__main__"})
    else:
        runpy.run_path(words[0], run_name="__main__")


def _program(words: list[str], junit: str, host: SimulatedHost | None) -> object:
    """Do what `python WORDS` does, and return what it would exit with."""
    if words[0] in ("-m", "-c"):
        sys.path[0], sys.argv = os.getcwd(), [words[0], *words[2:]]  # noqa: PTH109
    else:
        sys.path[0], sys.argv = str(Path(words[0]).resolve().parent), words
    try:
        if words[:2] == ["-m", "pytest"]:
            return _pytest(words[2:], junit, host.pytest_plugins() if host else [])
        if host:
            host.run_script(functools.partial(_script, words))
        else:
            _script(words)
    except SystemExit as error:
        return error.code
    except BaseException as error:
        frame = error.__traceback__
        while frame and (frame.tb_frame.f_globals is globals() or "runpy" in str(frame.tb_frame)):
            frame = frame.tb_next
        traceback.print_exception(type(error), error, frame)
        return 1
    return 0


def _interrupt(number: int, _frame: object) -> None:
    """Act as for Ctrl-C, so that pytest writes its report and a script shows where it was."""
    signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt


def main() -> None:
    kind, signature, junit, seconds, plan, *words = sys.argv[1:]
    # A node's copy of the package lacks the simulation. A full copy is beside a simulation's plan.
    sys.path.insert(0, str(Path(plan).parent if plan else Path(__file__).parents[1]))
    from accelci_pytest.imports import after_import
    from accelci_pytest.jax_job import JaxJob

    del sys.path[0]
    host = None
    if plan:
        from accelci_pytest.simulation.host import SimulatedHost

        host = SimulatedHost(plan)
    rank, jax = os.environ["JAX_PROCESS_ID"], JaxJob(kind == "jax", float(seconds))
    after_import("jax", jax.prepare)
    signal.signal(signal.SIGTERM, _interrupt)
    code = _program(words, junit.replace("{rank}", rank), host)
    was_stopped = signal.signal(signal.SIGTERM, signal.SIG_DFL) == signal.SIG_DFL
    if not code and kind == "jax" and not jax.has_started:
        code = "The program never imported JAX, so it joined no distributed job."
    if not code:
        return
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    status = (code % 256 or 1) if isinstance(code, int) else 1
    sys.stderr.flush()
    print(f"{signature}:{rank}:{status}", file=sys.__stdout__, flush=True)
    time.sleep(0 if was_stopped else LINGER_SECONDS)
    os._exit(status)  # An ordinary exit would wait for the other ranks, for minutes.


if __name__ == "__main__":
    main()
