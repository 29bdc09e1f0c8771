"""This module starts one pytest, with the plugin and its plan."""

import os
from dataclasses import dataclass
from pathlib import Path

from accelci import process
from accelci.hardware import catalog
from accelci.testrun import caches, compile_check, installed
from accelci.testrun.planning import PhasePlan, SuitePlan
from accelci_pytest import protocol


@dataclass(frozen=True)
class Launcher:
    plan: SuitePlan
    contents: installed.Contents
    own_timings: protocol.Timings
    shard_timings: protocol.Timings

    @property
    def why_no_compile_check(self) -> str | None:
        if not self.plan.compile_check:
            return "as asked"
        if self.contents.libtpu is None:
            return "libtpu is not installed; it has wheels for x86-64 Linux only"
        return None

    def run(self, phase: PhasePlan, folder: Path) -> int:
        plan = self.plan
        protocol.write_json(folder / protocol.PLAN_FILE, self._for_plugin(phase, folder))
        protocol.write_json(folder / protocol.TIMINGS_FILE, self.own_timings)
        protocol.write_json(folder / protocol.SHARD_TIMINGS_FILE, self.shard_timings)
        if self.contents.libtpu:
            protocol.write_json(folder / protocol.TPU_TYPES_FILE, compile_check.every_target())
        # We link the plugin alone, since its own folder would bring accelci's site-packages along.
        (folder / installed.PLUGIN.name).symlink_to(installed.PLUGIN)
        path = os.pathsep.join(filter(None, [plan.env.get("PYTHONPATH"), str(folder)]))
        argv = phase.argv(f"--accelci-plan={folder / protocol.PLAN_FILE}")
        env = {**plan.env, **phase.env, "PYTHONPATH": path}
        return process.run(argv, env=env, cwd=plan.cwd, interactive=plan.in_process)

    def _for_plugin(self, phase: PhasePlan, folder: Path) -> protocol.PluginPlan:
        plan, contents = self.plan, self.contents
        xla_cache = caches.xla_folder(plan.cache_dir, plan.target.hardware, contents.compiler)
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
            test_timeout=plan.test_timeout,
            origins=contents.origins,
            in_process=plan.in_process,
            xla_cache=str(xla_cache) if plan.xla_cache else None,
            compiler=self._compiler(),
            simulation=self._simulation(),
        )

    def _compiler(self) -> protocol.CompilerPlan | None:
        if self.contents.libtpu is None:
            return None
        cache = str(self.plan.cache_dir / "compile-check")
        return protocol.CompilerPlan(self.contents.libtpu, self.contents.compiler, cache)

    def _simulation(self) -> protocol.SimulationPlan | None:
        hardware = self.plan.target.hardware
        if not hardware.simulated:
            return None
        return protocol.SimulationPlan(
            tpu=compile_check.target_of(catalog.parse(hardware.type, "--simulate")),
            compile_check=self.why_no_compile_check is None,
            exempt=self.plan.compile_check_exempt,
        )
