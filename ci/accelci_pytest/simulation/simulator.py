"""Start the simulation when the tests import JAX, and report any feature that does not work."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

from accelci_pytest.imports import after_import
from accelci_pytest.protocol import (
    Feature,
    FeatureSwitchedOff,
    LevelName,
    PluginPlan,
    SimulationPlan,
)
from accelci_pytest.simulation.findings import Ledger, Notes
from accelci_pytest.simulation.level import CompilerUnusable, Description, Level
from accelci_pytest.simulation.lowering_level import LoweringLevel

if TYPE_CHECKING:  # Importing them at run time would import JAX.
    from accelci_pytest.simulation.cpu import CpuRunner
    from accelci_pytest.simulation.devices import SimulatedDevices
    from accelci_pytest.simulation.jax_internals.hooks import Hooks
    from accelci_pytest.simulation.judge import Judge

_HOOKED = (Feature.COMPILE_CHECK, Feature.IDENTITY, Feature.PRECISION, Feature.INTERPRETER)


class Parts(NamedTuple):
    chips: "SimulatedDevices"
    cpu: "CpuRunner"
    judge: "Judge"
    hooks: "Hooks[Any]"


class Simulator:
    def __init__(
        self, plan: PluginPlan, wanted: SimulationPlan, level: Level, ledger: Ledger
    ) -> None:
        self._plan, self._wanted, self.level, self._ledger = plan, wanted, level, ledger
        self._parts: Parts | None = None
        self._has_proved = self._has_proved_kernels = False
        self.on_backend_start: list[Callable[[], None]] = []
        after_import("jax", self._install)

    @contextlib.contextmanager
    def _switching_off_on_error(
        self, *features: Feature, undo: Callable[[], None] = lambda: None
    ) -> Iterator[None]:
        """If the block raises, call `undo` and report that this JAX breaks the features."""
        try:
            yield
        except Exception as error:
            undo()
            version = sys.modules["jax"].__version__
            how = " ".join(f"{type(error).__name__}: {error}".split())
            for feature in features:
                reason = f"jax {version} breaks accelci's hooks: {how}"
                self._plan.emit(FeatureSwitchedOff(feature, reason))

    def _install(self) -> None:
        with self._switching_off_on_error(*_HOOKED):
            from accelci_pytest.simulation.jax_internals import contract

            contract.check(contract.FOR_EVERY_RUN)
            self._parts = self._installed_parts()

    def _installed_parts(self) -> Parts:
        from accelci_pytest.simulation.cpu import CpuRunner
        from accelci_pytest.simulation.devices import SimulatedDevices
        from accelci_pytest.simulation.jax_internals.hooks import Hooks
        from accelci_pytest.simulation.judge import Judge
        from accelci_pytest.simulation.programs import Programs

        wanted, ledger, description = self._wanted, self._ledger, self._describe()
        chips = SimulatedDevices(self._plan.devices or wanted.tpu.devices, wanted, description)
        cpu = CpuRunner(wanted, chips, ledger)
        judge = Judge(self._plan, self.level, wanted.tpu, ledger, is_on=wanted.compile_check)
        hooks = Hooks(Programs(chips, cpu, judge, ledger))
        hooks.install()
        if wanted.identity:
            with self._switching_off_on_error(Feature.IDENTITY):
                chips.give_identity()
        chips.register(on_start=self._announce_start)
        return Parts(chips, cpu, judge, hooks)

    def _announce_start(self) -> None:
        for listener in (self.level.on_backend_start, *self.on_backend_start):
            listener()

    @property
    def has_started(self) -> bool:
        return bool(self._parts and self._parts.chips.client)

    def owns(self, client: Any) -> bool:
        return self._parts is not None and client is self._parts.chips.client

    def uncounted(self) -> contextlib.AbstractContextManager[None]:
        assert self._parts is not None
        return self._parts.judge.uncounted()

    def _describe(self) -> Description:
        try:
            description = self.level.describe(self._wanted.tpu)
        except CompilerUnusable as error:
            self._plan.emit(FeatureSwitchedOff(Feature.LIBTPU, " ".join(str(error).split())))
            self.level = LoweringLevel()
            description = self.level.describe(self._wanted.tpu)
        self.level.on_jax_import()
        return description

    def objection_to(self, device: Any) -> str | None:
        if self._parts is None or self.owns(device.client):
            return None
        return (
            "JAX runs on the host's CPU, not on the simulated TPU, and would do so on a real "
            "one. Check conftest.py for jax_platforms or jax_platform_name."
        )

    def set_exempt(self, is_exempt: bool) -> None:
        """Set whether the programs that follow are exempt from the check."""
        parts = self._parts
        # Lowering decides whether a program is checked or left out, and JAX caches lowerings.
        if parts and (is_exempt != self._ledger.is_exempt or parts.cpu.has_test_specific_lowerings):
            from accelci_pytest.simulation.jax_internals import hooks

            hooks.forget_lowerings()
            parts.cpu.has_test_specific_lowerings = False
        self._ledger.is_exempt = is_exempt

    def prove_if_started(self) -> None:
        """Run the proofs that are still due, if JAX's backend has started."""
        if self.has_started:
            self.prove()

    def prove(self) -> None:
        """Try each feature once, and switch off any that fails. Starts JAX's backend."""
        parts = self._parts
        if parts and parts.hooks.are_installed:
            self.set_exempt(False)
            has_rounded = self._ledger.has_rounded
            self._ledger.notes = Notes()
            # A new thread has none of the meshes and modes that the tests have left switched on.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._prove, parts).result()
            self._ledger.notes = Notes()
            self._ledger.has_rounded = has_rounded
        if not (parts and parts.hooks.are_installed):
            _interpret_kernels_without_hooks()

    def _prove(self, parts: Parts) -> None:
        import jax

        from accelci_pytest.simulation import proof

        with (
            warnings.catch_warnings(),
            jax.disable_jit(False),
            jax.transfer_guard("allow"),
            parts.judge.uncounted(),
        ):
            warnings.simplefilter("ignore")
            if not self._has_proved:
                self._has_proved = True
                self._prove_programs(parts)
            if proof.pallas() and parts.hooks.are_installed and not self._has_proved_kernels:
                self._has_proved_kernels = True
                self._prove_kernels(parts)

    def _prove_programs(self, parts: Parts) -> None:
        from accelci_pytest.simulation import proof

        chips = parts.chips
        with self._switching_off_on_error(*_HOOKED, undo=_undo_for(parts, *_HOOKED)):
            proof.prove_plain_program(parts.hooks, self._ledger)
        if parts.judge.is_on:
            with self._proving(parts, Feature.COMPILE_CHECK):
                proof.prove_check(self._ledger, self.level.known_bad())
        if chips.has_identity:
            with self._proving(parts, Feature.IDENTITY):
                proof.prove_identity(chips.description, chips.number_of)
        if parts.cpu.is_rounding:
            with self._proving(parts, Feature.PRECISION):
                proof.prove_rounding()

    def _prove_kernels(self, parts: Parts) -> None:
        from accelci_pytest.simulation import proof

        if parts.judge.is_on:
            with self._proving(parts, Feature.COMPILE_CHECK):
                proof.prove_kernel_check(self._ledger)
                if self.level.name is LevelName.LOWERING:
                    proof.prove_kernel_memory(self._ledger)
        if not self._wanted.compile_only:
            with self._proving(parts, Feature.INTERPRETER):
                proof.prove_interpreter(self._ledger)

    def _proving(self, parts: Parts, feature: Feature) -> contextlib.AbstractContextManager[None]:
        return self._switching_off_on_error(feature, undo=_undo_for(parts, feature))


def _undo_for(parts: Parts, *features: Feature) -> Callable[[], None]:
    def switch_off() -> None:
        if Feature.COMPILE_CHECK in features:
            parts.judge.is_on = False
        if Feature.IDENTITY in features:
            parts.chips.has_identity = False
        if Feature.PRECISION in features:
            parts.cpu.is_rounding = False
        if features == _HOOKED:
            parts.hooks.remove()
        sys.modules["jax"].clear_caches()

    return switch_off


def _interpret_kernels_without_hooks() -> None:
    """Fall back on JAX's global interpret mode, which changes tracing and runs fewer kernels."""
    for name in ("jax.pallas.tpu", "jax.experimental.pallas.tpu"):
        if sys.modules.get(name.removesuffix(".tpu")):
            tpu = importlib.import_module(name)
            if hasattr(tpu, "set_tpu_interpret_mode"):
                tpu.set_tpu_interpret_mode(tpu.InterpretParams())
