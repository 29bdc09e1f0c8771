"""Have jaxlib partition a TPU's program and plan its buffers. Used in the measuring process."""

import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client

from accelci_pytest.simulation.jax_internals import ahead_of_time, hooks, lowering, opaque_calls
from accelci_pytest.simulation.level import CompileSettings

_PARTITIONER = "spmd-partitioning"
# The machine code is never run, and its quality changes no buffer.
_QUICKLY = (("xla_backend_optimization_level", 0), ("xla_llvm_disable_expensive_passes", True))


class CpuCompilation(NamedTuple):
    partitioned: Any  # The module that each of several devices would run, if the partitioner ran.
    temporaries: int = 0
    error: Exception | None = None


def parse(code: bytes | str) -> Any:
    with mlir.make_ir_context():
        return mlir.ir.Module.parse(code)


@functools.lru_cache(maxsize=4)  # Each device has a thread.
def _devices(count: int) -> list[Any]:
    return list(xla_client.make_cpu_client(num_devices=count).devices())


def compile_without_running(code: bytes, settings: CompileSettings) -> CpuCompilation:
    """Replace what only a TPU knows, and compile the rest."""
    module, is_partitioned = parse(code), len(settings.device_ids) > 1
    opaque_calls.replace_tpu_calls(module)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        # Later passes widen bfloat16 and merge collectives, so the partitioner's own result counts.
        dump = (("xla_dump_to", folder), ("xla_dump_hlo_pass_re", _PARTITIONER))
        compiled = _compile(module, settings, dump if is_partitioned else ())
        dumped = next(Path(folder).glob(f"*.after_{_PARTITIONER}.*.txt"), None)
        partitioned = _from_hlo(dumped.read_text()) if dumped else None
    # The partitioner can split a ragged product, but the CPU then has no code for it.
    if compiled.error and opaque_calls.replace_ragged_dots(module):
        compiled = _compile(module, settings, ())
    return compiled._replace(partitioned=partitioned)


def _compile(module: Any, settings: CompileSettings, more: tuple[Any, ...]) -> CpuCompilation:
    devices = _devices(len(settings.device_ids))
    settings = dataclasses.replace(settings, overrides=_QUICKLY + more)
    options = ahead_of_time.options_for(devices, settings)
    try:
        executable = devices[0].client.compile_and_load(
            lowering.bytecode_of(module), xla_client.DeviceList(tuple(devices)), options
        )
    except RuntimeError as error:
        return CpuCompilation(None, error=error)
    return CpuCompilation(None, hooks.temporary_bytes(executable))


def _from_hlo(text: str) -> Any:
    hlo = getattr(xla_client, "hlo", _jax).hlo_module_from_text(text)  # JAX 0.6 has it in `_jax`.
    computation = xla_client.XlaComputation(hlo.as_serialized_hlo_module_proto())
    return parse(_jax.mlir.xla_computation_to_mlir_module(computation))
