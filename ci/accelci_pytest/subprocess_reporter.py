"""Tell accelci when a test's subprocess starts JAX.

accelci links the file into a folder `jax_plugins` on the tests' PYTHONPATH. JAX calls `initialize`
of each module there before it starts a backend, however the process was launched.
"""

import os
import sys
from pathlib import Path

from accelci_pytest.protocol import PLAN_FILE, PluginPlan, SubprocessRan


def current_test() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]  # Drop " (call)" etc.


def initialize() -> None:
    program = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
    is_our_helper = program.is_relative_to(Path(__file__).resolve().parent)
    if "accelci_pytest.plugin" not in sys.modules and not is_our_helper:
        plan = PluginPlan.read(Path(__file__).parents[1] / PLAN_FILE)
        platforms = sys.modules["jax"].config.jax_platforms
        plan.subprocess_question_file().touch()
        # A subprocess that chooses another platform needs no chip.
        if plan.simulation or not platforms or plan.backend in platforms:
            plan.emit(SubprocessRan(current_test()))
