"""Every private JAX name that accelci uses. `compile_check.proof` shows that they still work."""

import contextlib
import dataclasses
import importlib
import inspect
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_PALLAS_PRIMITIVES = (
    ("jax._src.pallas.pallas_call", "pallas_call_p"),
    ("jax._src.pallas.mpmd", "mpmd_map_p"),
)
_TPU_INFO_MODULES = ("jax._src.tpu_info", "jax._src.pallas.mosaic.tpu_info")
_lowering = threading.RLock()  # `as_on_tpu` swaps module attributes.


class Uncheckable(Exception):
    """The program may be fine on a TPU, but this process cannot tell."""


@dataclasses.dataclass(frozen=True)
class TpuBackend:
    """As much of a TPU client as lowering asks for."""

    platform_version: str  # Up to JAX 0.10, the version gates read libtpu's build date here.
    device_kind: str
    num_cores: int
    platform: str = "tpu"
    runtime_type: str = "pjrt_ifrt"

    def make_python_callback_from_host_send_and_recv(self, *args: Any, **kwargs: Any) -> object:
        return object()  # Only running the program would call it.


def cpu_client_factory(devices: int) -> Callable[[], Any]:
    make = importlib.import_module("jaxlib.xla_client").make_cpu_client
    inspect.signature(make).bind(num_devices=devices)
    return lambda: make(num_devices=devices)


def open_version_gates() -> None:
    """Off a TPU, `is_libtpu_at_least` says yes without looking."""
    module: Any = importlib.import_module("jax._src.cloud_tpu_init")
    if hasattr(module, "is_libtpu_at_least"):  # JAX 0.6 would ask the CPU backend for its date.
        module.running_in_cloud_tpu_vm = True


def use_cache_store(folder: str, store: object) -> None:
    """Without filling JAX's own slot for a cache, which its test cases require to stay the same."""
    module: Any = importlib.import_module("jax._src.compilation_cache")
    own, is_enabled = module._get_cache, module._is_cache_enabled

    def get_cache(backend: Any) -> object:
        is_ours = module._cache is None and module.config.compilation_cache_dir.value == folder
        return store if is_ours and is_enabled() else own(backend)

    module._get_cache = get_cache


@contextlib.contextmanager
def without_interpret_mode(only: object = None) -> Iterator[None]:
    """In this thread. With `only`, another mode than that one stays in force."""
    from jax._src import config

    mode = getattr(config, "pallas_tpu_interpret_mode_context_manager", None)
    with contextlib.ExitStack() as undo:
        if mode is not None and (only is None or mode.value is only):
            undo.callback(mode.set_local, mode.swap_local(None))
        yield


@contextlib.contextmanager
def _uncounted() -> Iterator[None]:
    """JAX's test utilities count lowerings and cache misses through this listener."""
    util: Any = importlib.import_module("jax._src.util")
    listener, util.test_event_listener = getattr(util, "test_event_listener", None), None
    try:
        yield
    finally:
        util.test_event_listener = listener


def forget_fast_paths() -> None:
    """The next call of each function goes through Python again. Nothing is traced anew."""
    importlib.import_module("jaxlib._jax").PjitFunctionCache.clear_all()


def watch(
    lowered: Callable[[Any, Any, Callable[[TpuBackend], Any]], Any], used: Callable[[Any], None]
) -> None:
    """Report each program that JAX lowers for the CPU, and each use that reaches Python.

    `lowered` gets the client, the CPU module and a function that lowers the program for a TPU.
    What it returns goes to `used` whenever that program is compiled or run.
    """
    from jax._src.interpreters import mlir, pxla

    lower, compile_, execute = (
        mlir.lower_jaxpr_to_module,
        pxla.MeshComputation.compile,
        pxla.ExecuteReplicated.__call__,
    )
    programs: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def lower_twice(*args: Any, **kwargs: Any) -> Any:
        result = lower(*args, **kwargs)
        if kwargs.get("backend") is not None and tuple(kwargs.get("platforms", ())) == ("cpu",):
            # Now, while the test's config is in force. Keeping the jaxpr would keep its arrays.
            programs[result.module] = lowered(
                kwargs["backend"], result.module, lambda tpu: _for_tpu(lower, tpu, args, kwargs)
            )
        return result

    def compile_and_report(self: Any, *args: Any, **kwargs: Any) -> Any:
        executable = compile_(self, *args, **kwargs)
        if (program := programs.get(self.stablehlo())) is not None:
            programs[executable.unsafe_call] = program
            used(program)
        return executable

    def report_and_execute(self: Any, *args: Any) -> Any:
        if (program := programs.get(self)) is not None:
            used(program)
        return execute(self, *args)

    mlir.lower_jaxpr_to_module = lower_twice
    pxla.MeshComputation.compile = compile_and_report
    pxla.ExecuteReplicated.__call__ = report_and_execute


def _for_tpu(lower: Any, tpu: TpuBackend, args: Any, kwargs: dict[str, Any]) -> Any:
    parameters = kwargs["lowering_parameters"]
    rules = (*(parameters.override_lowering_rules or ()), *_mosaic_rules())
    parameters = dataclasses.replace(parameters, override_lowering_rules=rules or None)
    changes = {"backend": tpu, "platforms": ("tpu",), "lowering_parameters": parameters}
    try:
        with as_on_tpu(tpu):
            result = lower(*args, **{**kwargs, **changes})
    except ValueError as error:
        if "was exported for platforms" in str(error):
            raise Uncheckable("calls a function that was exported for the CPU") from None
        raise
    except AttributeError as error:
        if error.obj is tpu:
            raise Uncheckable(f"its lowering needs a real TPU client's {error.name}") from None
        raise
    if result.keepalive and re.search(
        "@(CustomSPMDPartitioning|InspectSharding)", str(result.module)
    ):
        raise Uncheckable("calls Python while it compiles, as custom_partitioning does")
    return result.module


def _mosaic_rules() -> Iterator[tuple[Any, Any]]:
    """Interpret mode is fixed into a jaxpr when it is traced, so it is undone here."""
    from jax._src.interpreters import mlir

    def rule(ctx: Any, *args: Any, **params: Any) -> Any:
        # The interpreter's callbacks made the kernel take an ordering token. Mosaic takes none.
        ctx.set_tokens_out(ctx.tokens_in)
        inner = ctx.replace(tokens_in=ctx.tokens_in.subset(()), tokens_out=None)
        own = mlir._lowerings[ctx.primitive]  # In JAX 0.6, the rule itself.
        return getattr(own, "rule", own)(inner, *args, **{**params, "interpret": False})

    for module, name in _PALLAS_PRIMITIVES:
        if primitive := getattr(sys.modules.get(module), name, None):
            yield primitive, rule


@contextlib.contextmanager
def as_on_tpu(tpu: TpuBackend) -> Iterator[None]:
    """Pallas sees this chip and no interpret mode, and nothing of that is left afterwards."""
    with _lowering, _uncounted(), without_interpret_mode(), contextlib.ExitStack() as undo:
        if "TPU_LIBRARY_PATH" not in os.environ:  # The gates import libtpu, which sets it.
            undo.callback(os.environ.pop, "TPU_LIBRARY_PATH", None)
        answers = {
            "get_device_kind": lambda: tpu.device_kind,
            "get_num_device_cores": lambda: tpu.num_cores,
        }
        for module in filter(None, map(sys.modules.get, _TPU_INFO_MODULES)):
            for name in answers.keys() & vars(module).keys():
                undo.callback(setattr, module, name, getattr(module, name))
                undo.callback(module.get_tpu_info.cache_clear)
                setattr(module, name, answers[name])
        yield


def source_frames(error: BaseException) -> Iterator[tuple[str, int]]:
    """Where the operations that were being lowered were written, innermost first."""
    traceback, found = error.__traceback__, []
    while traceback:
        info = getattr(traceback.tb_frame.f_locals.get("eqn"), "source_info", None)
        found.append(getattr(info, "traceback", None))
        traceback = traceback.tb_next
    for written in filter(None, reversed(found)):
        yield from ((frame.file_name, frame.line_num) for frame in written.frames)


def uses_shardy() -> bool:
    return bool(importlib.import_module("jax._src.config").use_shardy_partitioner.value)


def compile_options(device_ids: Any) -> Any:
    from jax._src.compiler import get_compile_options  # Not public in JAX 0.6.

    return get_compile_options(1, device_ids.size, device_ids)


def compile_module(code: bytes, devices: list[Any], options: Any) -> Any:
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client

    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(code)
    chosen = xla_client.DeviceList(tuple(devices))
    try:
        return devices[0].client.compile(module, chosen, options)
    except TypeError:  # JAX 0.6 takes the bytes.
        return devices[0].client.compile(code, chosen, options)
