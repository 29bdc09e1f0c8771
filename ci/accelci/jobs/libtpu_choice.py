"""Decide whether a run has libtpu, which sets the level of a simulation, and build its venv.

A run never gets less than was asked for. It goes on without libtpu only if nothing in it needs
libtpu. Under CI, the user or the platform must also have ruled libtpu out.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from accelci import ci_providers, config, log
from accelci.accelerators import Accelerator
from accelci.errors import LibtpuMissing, Unavailable
from accelci.flavors import install, libtpu, stack
from accelci.flavors.inputs import Inputs
from accelci.flavors.lockfile import Lock
from accelci.jobs import venv
from accelci.testrun.libtpu import NOT_INSTALLED, Absence

_NOT_IN_LOCK = Absence("the lock has none", "use a lock that has it", is_accident=True)
_NOT_KEPT = Absence("the kept venv has none", "leave out -R and --no-install", is_accident=True)


class LibtpuChoice:
    def __init__(
        self,
        project: config.Project,
        accelerator: Accelerator,
        is_simulated: bool,
        asked: Absence | None,
        needed_by: str | None = None,
    ) -> None:
        """`asked` is set if the user turned libtpu off. `needed_by` names what requires it."""
        self._project, self._accelerator = project, accelerator
        self._applies = config.uses_libtpu(accelerator)
        is_on_chips = self._applies and not is_simulated
        if is_on_chips:
            needed_by = "A real TPU"
        self._needed_by = needed_by if self._applies else None
        if not (asked or is_on_chips or project.settings.libtpu):
            asked = Absence(f"the setting {project.place('libtpu')} is false", "set it to true")
        self._asked = self.absence = asked
        self._given: Inputs | None = None
        if asked:
            self._go_without(asked)

    def check_availability(self, request: venv.VenvRequest, python: Path) -> None:
        """Find out, without resolving anything, whether the venv can have libtpu."""
        flavor = self._project.flavor(request.flavor, self._accelerator)
        if self._applies and flavor.libtpu != "matching":
            self._needed_by = self._needed_by or f"The flavor {request.flavor}"
        if self.absence:
            self._go_without(self.absence)
        elif self._applies:
            try:
                if absence := self._absence_from_venv(request, python):
                    self._go_without(absence)
            except LibtpuMissing as missing:
                self._go_without(_absence_of(missing))

    def _absence_from_venv(self, request: venv.VenvRequest, python: Path) -> Absence | None:
        kept = venv.kept_lock(request, python)
        if kept and libtpu.is_in(kept):
            return None
        given = self._inputs(request, python)
        if not stack.for_accelerator(given).runtimes:
            return Absence(f"it has no wheels for {given.interpreter.platform}", "use x86-64 Linux")
        if kept:
            return _NOT_KEPT
        if (lock := venv.fixed_lock(request, given)) is None:
            libtpu.require_for_flavor(given, request.as_of)
        elif lock.header.get("accelerator", self._accelerator.name) != self._accelerator.name:
            return None  # The build refuses it, with a better reason.
        elif not libtpu.is_in(lock):
            return _NOT_IN_LOCK
        elif lock != install.installed_lock(python):
            libtpu.require_for_lock(given, lock)
        return None

    def _inputs(self, request: venv.VenvRequest, python: Path) -> Inputs:
        if self._given is None:
            self._given = venv.gather(self._project, request.flavor, self._accelerator, python)
        return dataclasses.replace(self._given, has_libtpu=self.absence is None)

    def build_venv(
        self, request: venv.VenvRequest, python: Path, on_change: Callable[[], None]
    ) -> Lock:
        """Build the venv and return its lock.

        An index may list a libtpu that it refuses to serve. If the run can do without libtpu,
        call `on_change` and build again without it.
        """
        if kept := venv.kept_lock(request, python):
            log.info("Keeping the installed packages, as -R or --no-install asks.")
            return kept
        try:
            return venv.build(self._inputs(request, python), request)
        except LibtpuMissing as missing:
            if self.absence or not self._applies:
                raise
            self._go_without(_absence_of(missing))
        on_change()
        return venv.build(self._inputs(request, python), request)

    def update_from_installed(self, has_libtpu: bool) -> None:
        """Update `absence` from the tests' Python, where before-test may have installed libtpu."""
        if self._asked:
            self.absence = self._asked
        elif has_libtpu:
            self.absence = None
        elif self.absence is None:
            self.absence = NOT_INSTALLED

    def raise_if_required(self) -> None:
        if self.absence and self._needed_by:
            raise Unavailable(
                f"{self._needed_by} needs libtpu, but {self.absence.cause}. "
                f"To get it, {self.absence.remedy}."
            )

    def _go_without(self, absence: Absence) -> None:
        self.absence = absence
        self.raise_if_required()
        if absence.is_accident and ci_providers.is_ci():
            raise Unavailable(
                f"There is no libtpu, as {absence.cause}, and CI never tests less than was asked "
                f"for. To get it, {absence.remedy}. To test at the lowering level, pass "
                "--no-libtpu or set libtpu = false."
            )


def _absence_of(missing: LibtpuMissing) -> Absence:
    return Absence(missing.cause, missing.remedy, is_accident=True)
