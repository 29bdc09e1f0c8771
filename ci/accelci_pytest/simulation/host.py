"""Make one rank of a cluster's step into a host of a simulated TPU."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from accelci_pytest import probe
from accelci_pytest.protocol import PluginPlan, RankStarted, RankUsedStandIns
from accelci_pytest.simulation import levels
from accelci_pytest.simulation.findings import Ledger, failure_behind
from accelci_pytest.simulation.simulator import Simulator


class SimulatedHost:
    def __init__(self, plan_file: str) -> None:
        plan, facts = PluginPlan.read(Path(plan_file)), probe.facts()
        assert plan.simulation is not None
        libtpu = facts["packages"].get("libtpu") or facts["packages"].get("libtpu-nightly")
        compiler = None
        if plan.compiler and libtpu:
            compiler = dataclasses.replace(
                plan.compiler, libtpu_version=libtpu, build=facts["compiler"]
            )
        self._plan = dataclasses.replace(plan, compiler=compiler)
        self._wanted, self._ledger = plan.simulation, Ledger()
        self._level = levels.for_plan(self._plan)
        self._simulator = Simulator(self._plan, self._wanted, self._level, self._ledger)
        self._left_out: set[str] = set()
        self._ledger.on_stand_ins.append(self._note)
        plan.emit(RankStarted(compiler.libtpu_version if compiler else None))

    def _note(self, reason: str) -> None:
        if reason not in self._left_out:
            self._left_out.add(reason)
            self._plan.emit(RankUsedStandIns(self._simulator.level.name.stand_in_outcome, reason))

    def pytest_plugins(self) -> list[object]:
        from accelci_pytest.simulation import check, fixture, stand_in_users

        wanted, ledger = self._wanted, self._ledger
        users = stand_in_users.StandInUsers(ledger, wanted.cpu_time_limit, self._plan.test_timeout)
        compile_check = check.CompileCheck(wanted.exempt, self._simulator, ledger, users)
        compilers = fixture.CompilerFixture(self._plan, self._level, ledger)
        return [fixture, compilers, users, compile_check]

    def run_script(self, script: Callable[[], object]) -> None:
        """Run a script, and exit for any TPU failure. Excuse other errors after stand-in values."""
        notes = self._ledger.notes
        try:
            script()
        except (Exception, SystemExit) as error:
            if failure := failure_behind(error, or_during=bool(notes.stand_in_reason)):
                raise SystemExit(str(failure)) from None
            is_success = isinstance(error, SystemExit) and not error.code
            if not is_success and not notes.stand_in_reason:
                raise
        finally:  # An earlier proof would start JAX before the script does.
            self._simulator.prove_if_started()
        if notes.unraised:
            raise SystemExit(str(notes.unraised[0]))
