"""Starting one pytest with the plugin and its plan."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from accelci import process
from accelci.testrun import caches, compile_check, timings, venv
from accelci.testrun.plan import PhasePlan, Plan


@dataclass(frozen=True)
class Launcher:
    plan: Plan
    contents: venv.Contents
    own_timings: timings.Timings
    shard_timings: timings.Timings

    @property
    def why_no_compile_check(self) -> str | None:
        if not self.plan.compile_check:
            return "as asked"
        if self.contents.libtpu is None:
            return "libtpu is not installed; it has wheels for x86-64 Linux only"
        return None

    def run(self, phase: PhasePlan, folder: Path) -> int:
        plan = self.plan
        (folder / "plan.json").write_text(json.dumps(self._for_plugin(phase, folder)), "utf-8")
        for name, known in (("timings", self.own_timings), ("shard-timings", self.shard_timings)):
            (folder / f"{name}.json").write_text(json.dumps(vars(known)), "utf-8")
        # The plugin alone: its own folder would bring all of accelci's site-packages along.
        (folder / venv.PLUGIN.name).symlink_to(venv.PLUGIN)
        path = os.pathsep.join(filter(None, [plan.env.get("PYTHONPATH"), str(folder)]))
        argv = phase.argv(f"--accelci-plan={folder / 'plan.json'}")
        env = {**plan.env, **phase.env, "PYTHONPATH": path}
        return process.run(argv, env=env, cwd=plan.cwd, interactive=plan.in_process)

    def _for_plugin(self, phase: PhasePlan, folder: Path) -> dict[str, object]:
        plan, contents, hardware = self.plan, self.contents, self.plan.target.hardware
        simulated = hardware.type if hardware.simulated else None
        xla_cache = caches.xla_folder(plan.cache_dir, hardware, contents.compiler)
        return {
            "phase": phase.name,
            "marker": plan.marker,
            "multi_device_tests": plan.multi_device_tests,
            "shard": plan.shard,
            "only": phase.only,
            "lanes": phase.lanes,
            "backend": plan.target.backend,
            "devices": phase.devices,
            "simulated": simulated,
            "test_timeout": plan.test_timeout,
            "origins": contents.origins,
            "in_process": plan.in_process,
            "compile_check": self.why_no_compile_check is None,
            "exempt": plan.compile_check_exempt,
            "libtpu": contents.libtpu,
            "compiler": contents.compiler,
            "compile_cache": str(plan.cache_dir / "compile-check"),
            "xla_cache": str(xla_cache) if plan.xla_cache else None,
            "tpu_types": compile_check.tpu_types(simulated) if contents.libtpu else {},
            "folder": str(folder),
        }
