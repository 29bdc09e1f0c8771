"""The entry point: it gives each pytest process the parts that its role needs."""

from collections.abc import Generator

import pytest

from accelci_pytest import simulation
from accelci_pytest.backend import BackendCheck
from accelci_pytest.deadline import Deadline
from accelci_pytest.outcomes import Outcomes
from accelci_pytest.plan import Plan
from accelci_pytest.selection import Selection
from accelci_pytest.workers import Workers

_PLAN = pytest.StashKey[Plan]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--accelci-plan", help="set by accelci")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    plan = early_config.stash[_PLAN] = Plan.read(early_config.known_args_namespace.accelci_plan)
    if plan.simulated:
        simulation.interpret_pallas()
    try:
        return (yield)
    except pytest.UsageError:
        raise
    except Exception as error:  # pytest would exit as if its arguments were wrong.
        plan.emit("problem", message=f"A conftest failed to load: {error}")
        raise


def pytest_configure(config: pytest.Config) -> None:
    plan = config.stash[_PLAN]
    config.addinivalue_line("markers", f"{plan.marker}: needs all devices of the host")
    worker = getattr(config, "workerinput", {}).get("workerid")
    parts: list[object] = [] if worker else [Outcomes(plan, config)]
    if not worker and config.getoption("numprocesses") and not config.getoption("collectonly"):
        parts.append(Workers(plan, config))
    else:
        parts += [BackendCheck(plan, worker or "main"), Selection(plan)]
    if worker:
        parts.append(Deadline(plan, worker))
    for part in parts:
        config.pluginmanager.register(part, f"accelci-{type(part).__name__.lower()}")
