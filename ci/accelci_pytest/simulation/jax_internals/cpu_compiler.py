"""Have jaxlib partition a TPU's program and plan its buffers. Used in the backlog process.

Nothing that the process needs imports `jax`, which takes five times as long to load as jaxlib.
"""

import functools
import io
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxlib import _jax, xla_client
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

from accelci_pytest.simulation.jax_internals import opaque_calls, signature
from accelci_pytest.simulation.level import CompileSettings

_PARTITIONER = "spmd-partitioning"
_MISLEADING_PASSES = (
    "dot-library-rewriter",  # Hands work to a library, whose own temporaries XLA does not count.
    "cse_barrier_expander",  # Undoes `jax.checkpoint` outside a loop, which a TPU respects.
)
_ALLOCATION = re.compile(r"^allocation \d+: size (\d+)(.*)", re.M)


class CpuCompilation(NamedTuple):
    partitioned: Any  # The module that each of several devices would run, if the partitioner ran.
    temporaries: int | None
    error: Exception  # Why the compiler stopped. It matters only if a field above is None.


def parse(code: bytes | str) -> Any:
    try:
        from jaxlib.mlir._mlir_libs._jax_mlir_ext import register_dialects
    except ImportError:  # JAX 0.6
        from jaxlib.mlir._mlir_libs.register_jax_dialects import register_dialects

    context, registry = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    register_dialects(registry)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    for dialect in (chlo, sdy, stablehlo):
        dialect.register_dialect(context)
    mhlo.register_mhlo_dialect(context)
    return ir.Module.parse(code, context)


def compile_without_code(code: bytes, settings: CompileSettings) -> CpuCompilation:
    """Compile up to the machine code, which would take nine tenths of the time.

    XLA has no option for that. So the module gets a call that it cannot generate code for, and
    the answers come from the files that it has dumped by then.
    """
    module = parse(code)
    results = len(signature.of(module, 1)[1])
    opaque_calls.replace_tpu_calls(module)
    opaque_calls.add_stop(module)
    with tempfile.TemporaryDirectory(dir=".") as folder:
        try:
            _compile(module, _options(settings, results, folder))
            error: Exception = RuntimeError("it has dumped nothing")
        except RuntimeError as stop:
            error = stop
        # Later passes widen bfloat16 and merge collectives, so the partitioner's own result counts.
        partitioned = _dumped(folder, f"*.after_{_PARTITIONER}.*.txt")
        allocations = _ALLOCATION.findall(_dumped(folder, "*-buffer-assignment.txt"))
    temporaries = sum(int(size) for size, kind in allocations if "preallocated-temp" in kind)
    return CpuCompilation(
        _from_hlo(partitioned) if partitioned else None, temporaries if allocations else None, error
    )


def _options(settings: CompileSettings, results: int, dump_folder: str) -> Any:
    count, options = len(settings.device_ids), xla_client.CompileOptions()
    options.num_partitions = count
    options.device_assignment = xla_client.DeviceAssignment.create(np.zeros((1, count), np.int32))
    options.env_option_overrides = [
        ("xla_dump_to", dump_folder),
        ("xla_dump_hlo_pass_re", _PARTITIONER),
        ("xla_disable_hlo_passes", ",".join(_MISLEADING_PASSES)),
    ]
    build = options.executable_build_options
    build.use_spmd_partitioning, build.use_shardy_partitioner = True, settings.shardy
    build.allow_spmd_sharding_propagation_to_parameters = list(settings.free_inputs)
    free = settings.free_outputs  # A single entry stands for all results.
    free = free if len(free) == results else free[:1] * results
    build.allow_spmd_sharding_propagation_to_output = [*free, True]  # The stop is a result too.
    return options


@functools.cache
def _client() -> Any:
    return xla_client.make_cpu_client(num_devices=1)


def _compile(module: Any, options: Any) -> None:
    module.operation.write_bytecode(code := io.BytesIO())
    devices = xla_client.DeviceList(tuple(_client().devices()))
    _client().compile_and_load(code.getvalue(), devices, options)


def _dumped(folder: str, pattern: str) -> str:
    return next((path.read_text(errors="replace") for path in Path(folder).glob(pattern)), "")


def _from_hlo(text: str) -> Any:
    hlo = getattr(xla_client, "hlo", _jax).hlo_module_from_text(text)  # JAX 0.6 has it in `_jax`.
    computation = xla_client.XlaComputation(hlo.as_serialized_hlo_module_proto())
    return parse(_jax.mlir.xla_computation_to_mlir_module(computation))
