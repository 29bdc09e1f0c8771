"""Plan the simulation for the ranks of a cluster's steps, and count what it found."""

import dataclasses
import tempfile
from pathlib import Path

from accelci import config
from accelci.accelerators import TPU
from accelci.accelerators.interface import Hardware
from accelci.accelerators.tpu import refuse_too_many_devices
from accelci.account import events
from accelci.errors import Unavailable
from accelci.hardware import catalog
from accelci.hardware.confinement import ProcessGrid
from accelci.records.model import Record
from accelci.testrun import caches, launch, libtpu, simulation
from accelci.testrun.options import RunOptions
from accelci_pytest import protocol


class SimulatedRanks:
    def __init__(
        self,
        project: config.Project,
        tpu: catalog.TpuType,
        scratch: Path,
        absence: libtpu.Absence | None,
    ) -> None:
        """With an `absence`, the ranks use no libtpu. Otherwise they use their Python's, if any."""
        refuse_too_many_devices(tpu)
        self._project, self._scratch, self._absence = project, scratch, absence
        self.hardware = Hardware(TPU.name, tpu.name, True, tpu.chips, tpu.devices)
        self._wanted: protocol.SimulationPlan | None = None
        self._folders: list[Path] = []
        self._unread: Path | None = None

    def prepare(self, grid: ProcessGrid, seconds: float) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        ranks = len(grid.addresses) * grid.processes_per_host
        wanted = simulation.plan(self._project, self.hardware, ranks, RunOptions(), seconds)
        assert wanted is not None
        self._wanted = dataclasses.replace(wanted, chips_of_process=grid.box)
        # Only a rank knows which Python it runs in, so it fills in the rest.
        answers = caches.answers_folder(self._project.results_cache)
        compiler = protocol.CompilerPlan("", "", str(answers))
        plan = protocol.PluginPlan(
            folder=str(folder),
            backend="cpu",
            devices=self.hardware.devices // ranks,
            test_timeout=seconds,
            compiler=None if self._absence else compiler,
            simulation=self._wanted,
        )
        launch.write_plan(plan, folder)
        self._folders.append(folder)
        self._unread = folder
        return folder / protocol.PLAN_FILE

    def left_out(self) -> str | None:
        folder, self._unread = self._unread, None
        found = events.read(folder) if folder else ()
        used = (event for event in found if isinstance(event, protocol.RankUsedStandIns))
        return next((f"{event.outcome}: {event.reason}" for event in used), None)

    def add_results(self, record: Record) -> None:
        found = [event for folder in self._folders for event in events.read(folder)]
        started = [event for event in found if isinstance(event, protocol.RankStarted)]
        if started:
            all_have_libtpu = all(rank.libtpu_version for rank in started)
            version = started[0].libtpu_version if all_have_libtpu else None
            absence = None if version else self._absence or libtpu.NOT_INSTALLED
            record.simulation = simulation.initial_result(self._wanted, absence)
            simulation.add_results(record, self._wanted, version, found)

    def raise_if_broken(self, record: Record) -> None:
        if breakage := simulation.breakage(self._project, self._wanted, record):
            raise Unavailable(breakage)
        is_required = self._project.settings.require_compile_check
        if is_required and record.level is protocol.LevelName.LOWERING:
            if self._wanted and self._wanted.compile_check:
                raise Unavailable("require-compile-check needs libtpu, but the ranks had none.")
