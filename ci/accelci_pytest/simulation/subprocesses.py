"""Report the Python subprocesses that lack our PYTHONPATH, and so cannot report themselves."""

import functools
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelci_pytest.protocol import PluginPlan, SubprocessRan
from accelci_pytest.subprocess_reporter import current_test

_PYTHON = re.compile(r"python[\d.]*t?|pytest")
# -I or -E, after any other options of Python itself.
_IGNORES_PYTHONPATH = re.compile(r"(-[bBdiOPqRsSuvx]*([WX] ?\S+)? )*-[bBdiOPqRsSuvx]*[IE]")


def watch(plan: PluginPlan) -> None:
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_and_note(self: Any, args: Any, *more: Any, **options: Any) -> None:
        start(self, args, *more, **options)
        env = os.environ if options.get("env") is None else options["env"]
        words = os.fsdecode(args).split() if isinstance(args, str | bytes | os.PathLike) else args
        if _is_python_without_reporter(list(map(os.fsdecode, words)), env, plan.folder):
            plan.emit(SubprocessRan(current_test()))

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign]


def _is_python_without_reporter(argv: list[str], env: Mapping[str, str], folder: str) -> bool:
    if not argv or not _PYTHON.fullmatch(Path(argv[0]).name):
        return False
    has_our_path = folder in str(env.get("PYTHONPATH", "")).split(os.pathsep)
    return not has_our_path or bool(_IGNORES_PYTHONPATH.match(" ".join(argv[1:])))
