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
    of_one_device: Any  # The module that each device would run, or None if there is none.
    temporaries: int = 0
    error: Exception | None = None


def parse(code: bytes | str) -> Any:
    with mlir.make_ir_context():
        return mlir.ir.Module.parse(code)


@functools.lru_cache(maxsize=4)  # Each device has a thread.
def _devices(count: int) -> list[Any]:
    return list(xla_client.make_cpu_client(num_devices=count).devices())


def compile_without_running(module: Any, settings: CompileSettings) -> CpuCompilation:
    """Replace what only a TPU knows in the module, and compile the rest."""
    opaque_calls.replace_in(module)
    count, temporaries, failure = len(settings.device_ids), 0, None
    with tempfile.TemporaryDirectory(dir=".") as folder:
        # Later passes widen bfloat16 and merge collectives, so the partitioner's own result counts.
        dump = (("xla_dump_to", folder), ("xla_dump_hlo_pass_re", _PARTITIONER))
        settings = dataclasses.replace(settings, overrides=_QUICKLY + (dump if count > 1 else ()))
        try:
            code = lowering.bytecode_of(module)
            executable = ahead_of_time.compile_module(code, _devices(count), settings)
            temporaries = hooks.temporary_bytes(executable)
        except RuntimeError as error:
            failure = error
        if count == 1:
            return CpuCompilation(module, temporaries, failure)
        dumped = next(Path(folder).glob(f"*.after_{_PARTITIONER}.*.txt"), None)
        if dumped is None:
            return CpuCompilation(None, error=failure or RuntimeError("no partitioner has run"))
        return CpuCompilation(_from_hlo(dumped.read_text()), temporaries, failure)


def _from_hlo(text: str) -> Any:
    hlo = getattr(xla_client, "hlo", _jax).hlo_module_from_text(text)  # JAX 0.6 has it in `_jax`.
    computation = xla_client.XlaComputation(hlo.as_serialized_hlo_module_proto())
    return parse(_jax.mlir.xla_computation_to_mlir_module(computation))
