"""Give each test and each shared fixture a trail, and report them all as the session ends."""

import contextlib
import sys
import traceback
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from os.path import realpath  # A test may replace `os.path.realpath`.
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from accelci_pytest.imports import after_import
from accelci_pytest.protocol import FingerprintPlan, ModuleSummary, PluginPlan, TrailsEnded
from accelci_pytest.simulation import fixture_requests
from accelci_pytest.simulation.findings import Ledger, as_reason
from accelci_pytest.simulation.fingerprints import cached_calls
from accelci_pytest.simulation.fingerprints.module_graph import Calls, ModuleGraph
from accelci_pytest.simulation.fingerprints.outside import OutsideWatch
from accelci_pytest.simulation.fingerprints.project_files import ProjectFiles
from accelci_pytest.simulation.fingerprints.trails import Trail, Trails
from accelci_pytest.simulation.simulator import Simulator

if TYPE_CHECKING:  # Importing it at run time would import JAX.
    from accelci_pytest.simulation.jax_internals.traffic import Traffic

# The pytest settings that decide what a test runs, or whether it has passed.
_JUDGING_SETTINGS = (
    "addopts",
    "doctest_optionflags",
    "filterwarnings",
    "strict_xfail",
    "usefixtures",
    "xfail_strict",
)


class FingerprintKeeper:
    def __init__(
        self, plan: PluginPlan, wanted: FingerprintPlan, simulator: Simulator, ledger: Ledger
    ) -> None:
        self._plan, self._simulator, self._ledger = plan, simulator, ledger
        self._project = project = ProjectFiles(wanted)
        self._trails = Trails(project)
        self._graph, self._calls = ModuleGraph(project), Calls(project)
        self._traffic: Traffic | None = None
        self._of_tests: dict[str, Trail] = {}
        self._of_fixtures: dict[Any, Trail] = {}  # The keys are the definitions of live fixtures.
        self._test_id = ""
        self._test_files: set[Path] = set()
        self._obstacle: str | None = None
        self._graph.watch_imports()
        cached_calls.watch(project, self._trails)
        OutsideWatch(project, self._trails, self._graph, self._calls).install()
        after_import("jax", self._watch_traffic)

    def _watch_traffic(self) -> None:
        with self._noting_hook_errors():
            from accelci_pytest.simulation.jax_internals import contract

            contract.check(contract.FOR_FINGERPRINTS)
            from accelci_pytest.simulation.jax_internals.traffic import Traffic

            self._traffic = Traffic(self._trails, self._simulator.owns)
            self._traffic.install()
            self._simulator.on_backend_start.append(self._traffic.read_flags)
            self._ledger.on_compile_only = self._traffic.note_module

    @contextlib.contextmanager
    def _noting_hook_errors(self) -> Generator[None]:
        try:
            yield
        except Exception as error:
            version, how = sys.modules["jax"].__version__, f"{type(error).__name__}: {error}"
            self._obstacle = f"jax {version} breaks accelci's hooks: {as_reason(how)}"

    def _enter(self, trail: Trail) -> None:
        self._flush_calls()
        self._trails.open.append(trail)

    def _leave(self) -> None:
        self._flush_calls()
        self._trails.open.pop()

    def _flush_calls(self) -> None:
        """Give the open trail the files that have run since the last change of trails."""
        files = self._calls.files_since_last_asked()
        if self._trails.open:
            self._trails.open[-1].files |= files
        if self._traffic:
            self._traffic.require_every_run_noted()

    def _of_fixtures_named(self, names: Iterable[str]) -> set[Trail]:
        """Return the trails of the shared fixtures of these names that this test can see."""
        names = set(names)
        return {
            trail
            for fixture, trail in self._of_fixtures.items()
            if fixture.argname in names and fixture_requests.is_visible(fixture, self._test_id)
        }

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        # Any of its tests may set a shared fixture up or tear it down, so it has its own trail.
        trail = Trail()
        trail.shared |= self._of_fixtures_named(fixturedef.argnames)
        fixture_requests.after_each(
            request, lambda name: trail.shared.update(self._of_fixtures_named([name]))
        )
        self._of_fixtures[fixturedef] = trail
        request.addfinalizer(self._leave)  # Finalizers run from the last to the first.
        self._enter(trail)
        try:
            return (yield)
        finally:
            self._leave()
            request.addfinalizer(lambda: self._enter(trail))

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._of_fixtures.pop(fixturedef, None)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if not isinstance(item, pytest.DoctestItem):  # A doctest's file may be the library's.
            self._test_files.add(item.path)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        trail = self._of_tests[item.nodeid] = Trail()
        self._test_id = item.nodeid
        trail.own_file = self._graph.running_test_file = realpath(item.path)
        if self._plan.hosts > 1:
            trail.give_up("it runs on several hosts")
        self._enter(trail)
        try:
            return (yield)
        finally:
            self._leave()
            self._graph.running_test_file = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        """Note where a test raised, since one with stand-in values is excused but stops early."""
        report = yield
        if call.excinfo and (trail := self._of_tests.get(item.nodeid)):
            frames = traceback.walk_tb(call.excinfo.tb)
            places = [(file, n) for frame, n in frames if (file := self._project.of_frame(frame))]
            is_assertion = call.when == "call" and call.excinfo.errisinstance(AssertionError)
            trail.failed_at += places
            if not (is_assertion and places):
                trail.raised_other_error = True
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, Any]:
        trail = self._of_tests[item.nodeid]
        used = fixture_requests.so_far(item)
        trail.shared |= self._of_fixtures_named([*getattr(item, "fixturenames", ()), *used])
        if self._ledger.is_exempt:
            trail.obstacle = "it is exempt from the compile check"
        return (yield)

    def _prove(self) -> None:
        if self._traffic and self._simulator.has_started:
            from accelci_pytest.simulation import proof

            # A new thread has none of the meshes and modes that the tests have left switched on.
            with (
                self._noting_hook_errors(),
                self._simulator.uncounted(),
                ThreadPoolExecutor(1) as thread,
            ):
                thread.submit(proof.prove_traffic, self._trails).result()

    @pytest.hookimpl(trylast=True)  # pytest's own hook may tear the last fixtures down.
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._of_tests:
            return
        self._prove()
        graph, trails = self._graph, self._trails.of_modules
        plugins = map(self._project.of_module, session.config.pluginmanager.get_plugins())
        modules = {
            file: ModuleSummary(
                imports=sorted(graph.imports.get(file, ())),
                reads=sorted(graph.reads.get(file, ())),
                trail=trails[file].summary() if file in trails else None,
            )
            for file in {*graph.imports, *graph.reads, *trails}
        }
        event = TrailsEnded(
            phase=self._plan.phase,
            tests={name: trail.summary() for name, trail in self._of_tests.items()},
            modules=modules,
            test_files=sorted(map(realpath, self._test_files)),
            plugins=sorted(filter(None, plugins)),
            preloaded=sorted(graph.preloaded),
            settings=repr(_settings(session.config)),
            sees_calls=self._calls.are_seen,
            obstacle=self._obstacle,
        )
        self._plan.emit(event)


def _settings(config: pytest.Config) -> dict[str, object]:
    found = {}
    for name in _JUDGING_SETTINGS:
        with contextlib.suppress(ValueError):  # The installed pytest has no such setting.
            found[name] = config.getini(name)
    return found
