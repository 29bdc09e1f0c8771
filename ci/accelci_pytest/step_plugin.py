"""The entry point for the pytest of a cluster's step, which only reports tests and outcomes.

It runs under whichever Python and pytest a host has.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accelci-events", help="set by accelci")


def pytest_load_initial_conftests(early_config: Any) -> None:
    folder = Path(early_config.known_args_namespace.accelci_events)
    if sys.version_info[:2] < (3, 10) or int(pytest.__version__.partition(".")[0]) < 8:
        (folder / "too-old").touch()  # TOO_OLD_FILE, but `protocol` may not import here.
        return
    from accelci_pytest.protocol import PluginPlan
    from accelci_pytest.suite.accounting import Accounting

    # The step has a deadline of its own, and its config refers to pytest's usual exit codes.
    plan = PluginPlan(str(folder), "", None, test_timeout=0, compiler=None, simulation=None)
    early_config.pluginmanager.register(Accounting(plan, tells_failures_apart=False))
