"""Options that several commands and sessions share."""

from pathlib import Path
from typing import TYPE_CHECKING

from accelci.accelerators import ACCELERATORS
from accelci.commands.declaration import (
    Options,
    switch,
    value,
)
from accelci.errors import UsageError, either

if TYPE_CHECKING:
    from accelci.flavors.lockfile import Lock
    from accelci.jobs.venv import VenvRequest
    from accelci.testrun.libtpu import Absence
    from accelci.testrun.options import RunOptions


class AcceleratorOption(Options):
    accelerator = value(either(ACCELERATORS, quote="") + " (default: the first in `accelerators`).")


class JsonOption(Options):
    json = switch("Print JSON and nothing else.")


class AsOfOption(Options):
    as_of = value("Resolve as on this day, such as 2026-10-01.")


class SuiteOption(Options):
    suite = value("Run this table of `suites`: its paths, pytest arguments and variables.")


class LibtpuOption(Options):
    no_libtpu = switch("Never ask for libtpu. A simulation then runs at the lowering level.")

    @property
    def libtpu_absence(self) -> "Absence | None":
        from accelci.testrun.libtpu import BY_FLAG

        return BY_FLAG if self.no_libtpu else None


class MultiHostOption(Options):
    multi_host = switch("On a simulated slice, run the multi-device tests on each of its hosts.")


class DeviceOptions(Options):
    simulate = value("Run on a simulation of this TPU type, such as v4-8.")
    tpu = value("Fail unless the host has this TPU type.")
    workers = value("Use this many workers for the single-device tests.")

    def for_run(self) -> "RunOptions":
        from accelci import config
        from accelci.testrun.options import RunOptions

        return RunOptions(
            simulate=self.simulate,
            tpu=self.tpu,
            workers=None if self.workers is None else config.parse_count(self.workers, "--workers"),
            pytest_args=tuple(self.rest),
            no_libtpu=LibtpuOption(self.given).libtpu_absence,
            multi_host=MultiHostOption(self.given).multi_host,
        )


class LockOption(Options):
    lock = value("Install this lock in place of resolving the versions.")

    def read_lock(self, folder: Path) -> "Lock | None":
        """Read the --lock file. Call before the run, which deletes its previous lock.txt."""
        from accelci.flavors import lockfile

        return lockfile.read(folder / self.lock) if self.lock else None


class VersionOptions(LockOption, AsOfOption):
    locked = switch("Install the lock that `accelci lock` has written to requirements/.")

    def for_venv(
        self, flavor: str | None, folder: Path, keep_installed: bool = False
    ) -> "VenvRequest | None":
        deciding = list(filter(None, [self.lock, self.locked, self.as_of]))
        if len(deciding) > 1:
            raise UsageError(
                "--lock, --locked and --as-of each decide the versions. Give one of them."
            )
        if flavor is None:
            if deciding:
                raise UsageError("There are no versions to decide: the cluster has no `flavor`.")
            return None
        from accelci import config
        from accelci.jobs.venv import VenvRequest

        return VenvRequest(
            flavor,
            lock=self.read_lock(folder),
            lock_name=self.lock or "",
            locked=self.locked,
            as_of=config.parse_date(self.as_of, "--as-of") if self.as_of else None,
            keep_installed=keep_installed,
        )
