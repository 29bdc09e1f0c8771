"""Hook the points where JAX places an array, and lowers, compiles and runs a program."""

import enum
import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import jax
import numpy as np
from jax._src import compiler, pjit, source_info_util, stages, traceback_util
from jax._src.interpreters import mlir, pxla
from jax._src.lib import _jax, xla_client

from accelci_pytest.simulation.jax_internals.devices import assign_by_own_ids, shard_bytes
from accelci_pytest.simulation.jax_internals.lowering import Lowering, is_outside_the_simulation
from accelci_pytest.simulation.jax_internals.patches import Patches
from accelci_pytest.simulation.level import CompileSettings

ProgramT = TypeVar("ProgramT")
_MAX_COPIED_BYTES = 2**28  # A larger copy would strain the host's memory.


class HookedStep(enum.Enum):
    """The steps that every program goes through on its first run."""

    LOWER = "lowering"
    COMPILE = "compiling"
    LOAD = "loading"
    RUN = "running"


@dataclass(frozen=True)
class Compilation:
    """JAX's request to compile a module for some devices."""

    module: Any
    devices: Any
    settings: CompileSettings
    on_cpu: Callable[[Any], Any]  # Compiles a lowering's result, or `module` if given None.


@dataclass(frozen=True)
class Execution:
    """A run of a compiled program that JAX is about to start."""

    call: Any
    run: Callable[[], Any]

    @property
    def devices(self) -> Any:
        return self.call._local_devices

    def disable_fast_path(self) -> None:
        disable_fast_path(self.call)


def disable_fast_path(call: Any) -> None:
    """Keep a program off JAX's C++ fast path, where no hook sees its runs."""
    # JAX never takes that path for a program with effects.
    call.has_unordered_effects = True


class Observer(Protocol[ProgramT]):
    def place_array(self, sharding: Any, size: int) -> None:
        """Called before JAX puts a shard of `size` bytes on each device of the sharding."""

    def lower(self, wanted: Lowering) -> tuple[Any, ProgramT | None]:
        """Return the lowering for JAX, and the `program` to pass to the other methods."""

    def compile(self, program: ProgramT, compilation: Compilation) -> Any: ...

    def compiled(self, program: ProgramT) -> bool:
        """Called whenever JAX hands out the executable. Return whether to hook all of its runs."""

    def inspected(self, program: ProgramT) -> None:
        """Called when code asks for the layouts or runtime executable, which a stand-in lacks."""

    def recover(self, program: ProgramT, error: Exception) -> bool:
        """Called when JAX cannot use the CPU's executable. Return whether to compile again."""

    def run(self, program: ProgramT, execution: Execution) -> Any: ...

    def analysis(self, program: ProgramT, module: Any, method: str) -> Any:
        """Return what a method of the TPU's executable would, or None to ask the CPU's."""


class Hooks(Patches, Generic[ProgramT]):
    def __init__(self, observer: Observer[ProgramT]) -> None:
        super().__init__()
        self._observer = observer
        self._of_modules = weakref.WeakKeyDictionary[Any, ProgramT]()
        self._of_calls = weakref.WeakKeyDictionary[Any, tuple[ProgramT, Any]]()
        self.steps_seen: set[HookedStep] = set()

    def install(self) -> None:
        # Otherwise JAX would take our frames for the user's, in errors and in source locations.
        plugin = str(Path(__file__).parents[2])
        traceback_util.register_exclusion(plugin)
        source_info_util.register_exclusion(plugin)
        self.wrap(xla_client, "batched_device_put", self._put)
        self.wrap(xla_client, "batched_copy_array_to_devices_with_sharding", self._copy)
        self.wrap(mlir, "lower_jaxpr_to_module", self._lower)
        self.wrap(compiler, "compile_or_get_cached", self._compile)
        self.wrap(pxla.MeshComputation, "compile", self._load)
        self.wrap(pxla.ExecuteReplicated, "__call__", self._run)
        for name in ("as_text", "cost_analysis", "memory_analysis", "runtime_executable"):
            self.wrap(pxla.MeshExecutable, name, self._analyse)
        for name in ("runtime_executable", "input_formats", "output_formats"):
            self.wrap(stages.Compiled, name, self._open)

    def _put(self, own: Any, aval: Any, sharding: Any, xs: Any, *args: Any, **kwargs: Any) -> Any:
        if xs:
            self._observer.place_array(sharding, getattr(xs[0], "nbytes", 0))
        if next(iter(sharding.device_set)).platform == "tpu":
            xs = list(map(_copied, xs))
        return own(aval, sharding, xs, *args, **kwargs)

    def _copy(self, own: Any, arrays: Any, devices: Any, shardings: Any, /, *args: Any) -> Any:
        # jaxlib takes the arguments by position only.
        for array, sharding in zip(arrays, shardings, strict=True):
            old = array.sharding
            if (old.device_set, old.memory_kind) != (sharding.device_set, sharding.memory_kind):
                self._observer.place_array(sharding, shard_bytes(array, old))
        return own(arrays, devices, shardings, *args)

    def _lower(self, own: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature(own).bind(*args, **kwargs).arguments
        backend = given.get("backend")
        is_to_run = backend is not None and tuple(given["platforms"]) == (backend.platform,)
        is_export = given["lowering_parameters"].for_export
        if not is_to_run or is_export or is_outside_the_simulation():
            return own(**given)
        self.steps_seen.add(HookedStep.LOWER)
        result, program = self._observer.lower(Lowering(own, given))
        if program is not None:
            self._of_modules[result.module] = program
        return result

    def _compile(self, own: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature(own).bind(*args, **kwargs).arguments
        backend, module, options = given["backend"], given["computation"], given["compile_options"]
        devices = list(given["executable_devices"])
        assign_by_own_ids(options, devices)
        if (program := self._of_modules.get(module)) is None:
            return own(**given)
        self.steps_seen.add(HookedStep.COMPILE)

        def on_cpu(lowered: Any) -> Any:
            if backend.platform != "cpu":  # The CPU refuses what is meant for libtpu.
                options.parameter_is_tupled_arguments = False
                overrides = options.env_option_overrides
                options.env_option_overrides = [o for o in overrides if o[0].startswith("xla_cpu")]
            code = lowered.module if lowered else module
            calls = lowered.host_callbacks if lowered else given["host_callbacks"]
            return own(**{**given, "computation": code, "host_callbacks": tuple(calls)})

        compilation = Compilation(module, devices, _settings(devices, options), on_cpu)
        return self._observer.compile(program, compilation)

    def _load(self, own: Any, computation: Any, *args: Any, **kwargs: Any) -> Any:
        module = computation.stablehlo()
        if (program := self._of_modules.get(module)) is None:
            return own(computation, *args, **kwargs)
        try:
            executable = own(computation, *args, **kwargs)
        except AssertionError as error:  # The CPU has not kept a layout that the program asks for.
            if not self._observer.recover(program, error):
                raise
            pxla._cached_compilation.cache_clear()
            executable = own(computation, *args, **kwargs)
        self.steps_seen.add(HookedStep.LOAD)
        self._of_calls[executable.unsafe_call] = program, module
        if self._observer.compiled(program):
            disable_fast_path(executable.unsafe_call)
        return executable

    def _run(self, own: Any, call: Any, *args: Any) -> Any:
        if (known := self._of_calls.get(call)) is None:
            return own(call, *args)
        self.steps_seen.add(HookedStep.RUN)
        return self._observer.run(known[0], Execution(call, lambda: own(call, *args)))

    def _open(self, own: Any, compiled: Any) -> Any:
        if known := self._of_calls.get(compiled._executable.unsafe_call):
            self._observer.inspected(known[0])
        return own(compiled)

    def _analyse(self, own: Any, executable: Any) -> Any:
        known = self._of_calls.get(executable.unsafe_call)
        answer = self._observer.analysis(*known, own.__name__) if known else None
        return own(executable) if answer is None else answer


signature = functools.cache(inspect.signature)


def _copied(shard: Any) -> Any:
    # The CPU would share a NumPy array's memory, whereas a TPU has its own copy.
    is_shared = isinstance(shard, np.ndarray) and shard.flags.writeable
    return shard.copy() if is_shared and shard.nbytes <= _MAX_COPIED_BYTES else shard


def temporary_bytes(executable: Any) -> int:
    """Return what the CPU's executable takes on each device, beside its arguments and results."""
    return int(executable.get_compiled_memory_stats().temp_size_in_bytes)


def _settings(devices: list[Any], options: Any) -> CompileSettings:
    build = options.executable_build_options
    overrides: Mapping[str, Any] = dict(options.env_option_overrides)
    try:
        effort = int(build.optimization_level), int(build.memory_fitting_level)
    except TypeError:  # JAX 0.6 cannot read them back.
        effort = None
    return CompileSettings(
        device_ids=tuple(device.id for device in devices),
        shardy=build.use_shardy_partitioner,
        free_inputs=tuple(build.allow_spmd_sharding_propagation_to_parameters),
        free_outputs=tuple(build.allow_spmd_sharding_propagation_to_output),
        overrides=tuple(sorted(overrides.items())),
        effort=effort,
    )


def forget_fast_paths() -> None:
    """Send the next call of each function through Python again. Nothing is traced anew."""
    # The first two also hold the functions that JAX makes for one call, as for an eager gradient.
    pjit._cpp_pjit_cache_fun_only.clear()
    pjit._cpp_pjit_cache_explicit_attributes.clear()
    _jax.PjitFunctionCache.clear_all()


def forget_lowerings() -> None:
    """Make JAX lower each program again. Nothing is traced anew."""
    forget_fast_paths()
    getattr(pjit, "_pjit_lower_cached", pjit._pjit_lower).cache_clear()  # JAX 0.6 has the first.
    pxla._cached_lowering_to_hlo.cache_clear()


def compile_error(message: str) -> Exception:
    """Return the error that JAX raises on a TPU when its compiler answers with this message."""
    error: Exception = jax.errors.JaxRuntimeError(message)
    for handler in compiler._XLA_RUNTIME_ERROR_HANDLERS:
        if (better := handler(error)) is not None:
            better.__cause__ = error
            return better  # type: ignore[no-any-return]
    return error
