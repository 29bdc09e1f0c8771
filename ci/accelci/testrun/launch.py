"""Prepare the command of one pytest, with the plugin and its plan."""

import dataclasses
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from accelci import process
from accelci.errors import Unavailable
from accelci.testrun import caches, installed, simulation
from accelci.testrun.planning import PhasePlan, RunPlan
from accelci_pytest import protocol
from accelci_pytest.protocol import Handover

HAS_REAPER = sys.platform == "linux"
_SUBPROCESS_REPORTER = installed.PLUGIN / "subprocess_reporter.py"
_REAPER = str(Path(__file__).with_name("reaper.py"))
_REAPING_SECONDS = 0.5
_JUNIT = "own-junit.xml"


def write_plan(plan: protocol.PluginPlan, folder: Path) -> None:
    """Put the plan and the plugin into the folder, which then goes onto the tests' path."""
    link_plugin(folder)
    protocol.write_json(folder / protocol.PLAN_FILE, plan)
    if plan.compiler or plan.simulation:
        protocol.write_json(folder / protocol.TPU_TYPES_FILE, simulation.every_target())


def link_plugin(folder: Path) -> None:
    if os.pathsep in str(folder):
        raise Unavailable(
            f"PYTHONPATH cannot hold {folder.parent}, as it has a {os.pathsep!r}. Change TMPDIR."
        )
    # Link only the plugin: its parent folder would put accelci's site-packages on the path.
    (folder / installed.PLUGIN.name).symlink_to(installed.PLUGIN)


class PytestCommand(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    folder: Path  # Holds this pytest's plan and JUnit file.
    fresh_file: str | None

    @property
    def junit(self) -> Path:
        return self.folder / _JUNIT


@dataclass(frozen=True)
class Launcher:
    plan: RunPlan
    contents: installed.Contents
    own_timings: protocol.Timings
    shard_timings: protocol.Timings
    estimator: protocol.EstimatorPlan | None = None

    def without_rounding(self) -> "Launcher":
        assert self.plan.simulation is not None
        exact = dataclasses.replace(self.plan.simulation, precision=False)
        return dataclasses.replace(self, plan=dataclasses.replace(self.plan, simulation=exact))

    def command(self, phase: PhasePlan, folder: Path, handover: Handover) -> PytestCommand:
        """Prepare a pytest whose workers share the phase's tests."""
        return self._prepared(phase, self._for_plugin(phase, folder), handover)

    def command_for_file(
        self, phase: PhasePlan, folder: Path, handover: Handover, file: str, lane: int
    ) -> PytestCommand:
        """Prepare a pytest for one file, in a new folder within the phase's."""
        own = Path(tempfile.mkdtemp(dir=folder))
        phase = phase.on_lane(lane)
        for_plugin = dataclasses.replace(
            self._for_plugin(phase, own),
            fresh_file=file,
            first_lane=lane,
            phase_folder=str(folder),
            shard=None,  # The whole file belongs to this shard.
        )
        return self._prepared(phase, for_plugin, handover)

    def _prepared(
        self, phase: PhasePlan, for_plugin: protocol.PluginPlan, handover: Handover
    ) -> PytestCommand:
        plan, folder = self.plan, Path(for_plugin.folder)
        write_plan(for_plugin, folder)
        protocol.write_json(folder / protocol.HANDOVER_FILE, handover)
        # A process with one worker and one file has nothing to balance.
        timings = protocol.Timings() if for_plugin.fresh_file else self.own_timings
        protocol.write_json(folder / protocol.TIMINGS_FILE, timings)
        if plan.unchanged:
            protocol.write_json(folder / protocol.UNCHANGED_FILE, plan.unchanged)
        if for_plugin.shard:
            protocol.write_json(folder / protocol.SHARD_TIMINGS_FILE, self.shard_timings)
        if plan.simulation or phase.chip_nodes or for_plugin.may_defer:
            (jax_plugins := folder / "jax_plugins").mkdir()
            (jax_plugins / "accelci_reporter.py").symlink_to(_SUBPROCESS_REPORTER)
        path = os.pathsep.join(filter(None, [plan.env.get("PYTHONPATH"), str(folder)]))
        argv = phase.argv(
            [f"--accelci-plan={folder / protocol.PLAN_FILE}"], [f"--junitxml={folder / _JUNIT}"]
        )
        if HAS_REAPER:
            # In a debugger, Ctrl-C must not end the run, and a grace of 0 means no limit.
            grace = 0 if plan.in_process else process.GRACE_SECONDS - _REAPING_SECONDS
            argv = [sys.executable, "-IS", _REAPER, str(os.getpid()), str(grace), *argv]
        env = {**plan.env, **phase.env, "PYTHONPATH": path}
        return PytestCommand(argv, env, folder, for_plugin.fresh_file)

    def _for_plugin(self, phase: PhasePlan, folder: Path) -> protocol.PluginPlan:
        plan, contents = self.plan, self.contents
        xla_cache = caches.xla_folder(plan.cache_dir, plan.target.hardware, contents.compiler)
        is_first_of_two = phase.name is protocol.PhaseName.SINGLE and phase.only is None
        may_defer = is_first_of_two and plan.target.hardware.devices > (phase.devices or 1)
        variables = {name for each in plan.phases for name in each.lanes[0]}
        simulated = plan.simulation
        if simulated:
            simulated = dataclasses.replace(simulated, chips_of_process=phase.host_chips)
        return protocol.PluginPlan(
            folder=str(folder),
            phase=phase.name,
            marker=plan.marker,
            multi_device_tests=plan.multi_device_tests,
            shard=plan.shard,
            only=phase.only,
            lanes=phase.lanes,
            backend=plan.target.backend,
            devices=phase.devices,
            device_variables=sorted(variables - {"JAX_PLATFORMS"}),
            may_defer=may_defer,
            defers_failures=may_defer and plan.auto_multi_device,
            test_timeout=plan.test_timeout,
            origins=contents.origins,
            in_process=plan.in_process,
            xla_cache=str(xla_cache) if plan.xla_cache else None,
            estimator=self.estimator,
            fingerprints=self._fingerprints(),
            marks_reports=not plan.is_verbose,
            chip_nodes=phase.chip_nodes,
            fresh_paths=list(map(str, plan.fresh_paths)),
            compiler=self._compiler(),
            simulation=simulated,
            pytest_command=phase.pytest,
        )

    def _fingerprints(self) -> protocol.FingerprintPlan | None:
        if (root := self.plan.fingerprint_root) is None:
            return None
        installed_code = [path for paths in self.contents.local_packages.values() for path in paths]
        return protocol.FingerprintPlan(str(root), installed_code)

    def _compiler(self) -> protocol.CompilerPlan | None:
        if (version := self.contents.libtpu_version_for(self.plan)) is None:
            return None
        cache = str(caches.answers_folder(self.plan.cache_dir))
        return protocol.CompilerPlan(version, self.contents.compiler, cache)
