"""The private names and signatures that accelci needs of JAX, checked before any hook goes in.

`a|b` means that releases of JAX differ, and that either will do. Parentheses hold the parameters
that accelci passes or reads by name. A name that accelci can do without is left out.
"""

import importlib
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

Contract = Mapping[str, Sequence[str]]

FOR_EVERY_RUN: Contract = {
    "jax._src.callback": ["_OrderedIOEffect", "logger"],
    "jax._src.compiler": [
        "compile_or_get_cached(backend, computation, compile_options, host_callbacks,"
        " executable_devices)",
        "get_compile_options",
        "_XLA_RUNTIME_ERROR_HANDLERS",
    ],
    "jax._src.core": [
        "Jaxpr",
        "Primitive",
        "ShapedArray",
        "abstract_token",
        "new_jaxpr_eqn",
        "no_effects",
        "physical_aval",
    ],
    "jax._src.dispatch": [
        "runtime_tokens.block_until_ready",
        "runtime_tokens.clear",
        "runtime_tokens.output_runtime_tokens",
    ],
    "jax._src.distributed": [
        "global_state.client",
        "global_state.num_processes",
        "global_state.process_id",
    ],
    "jax._src.dtypes": ["extended", "float0", "issubdtype"],
    "jax._src.export._export": ["call_exported_p"],
    "jax._src.interpreters.mlir": [
        "lower_jaxpr_to_module(module_name, jaxpr, backend, platforms, lowering_parameters)",
        "LoweringParameters(override_lowering_rules, for_export)",
        "TokenSet.create",
        "_lowerings",
        "_platform_specific_lowerings",
        "ir.Module.parse",
        "make_ir_context",
        "refine_polymorphic_shapes",
        "register_lowering",
    ],
    "jax._src.interpreters.pxla": [
        "ExecuteReplicated(out_handler, local_devices|xla_executable, mut, unordered_effects)",
        "ExecuteReplicated.has_unordered_effects",
        "MeshComputation.compile",
        "MeshComputation.stablehlo",
        "MeshExecutable.as_text",
        "MeshExecutable.cost_analysis",
        "MeshExecutable.memory_analysis",
        "MeshExecutable.runtime_executable",
        "MeshExecutable.unsafe_call",
        "ResultsHandler(handlers, out_avals, out_shardings)",
        "_cached_compilation.cache_clear",
        "_cached_lowering_to_hlo.cache_clear",
        "batched_device_put",
    ],
    "jax._src.lax.control_flow.conditionals": ["platform_index_p"],
    "jax._src.lib": [
        "_jax.PjitFunctionCache.clear_all",
        "tpu.register_dialect",
        "xla_client.Client.live_arrays",
        "xla_client.Device.id",
        "xla_client.Device.memory_stats",
        "xla_client.DeviceAssignment.create",
        "xla_client.DeviceList",
        "xla_client.HloSharding.from_string",
        "xla_client.HloSharding.replicate",
        "xla_client.OpSharding",
        "xla_client.batched_copy_array_to_devices_with_sharding",
        "xla_client.batched_device_put(aval, sharding, xs)",
        "xla_client.make_cpu_client(num_devices, distributed_client, node_id, num_nodes,"
        " collectives)",
    ],
    "jax._src.lib.mlir": [
        "ir.FlatSymbolRefAttr",
        "ir.FunctionType",
        "ir.F32Type",
        "ir.InsertionPoint",
        "ir.RankedTensorType",
        "ir.StringAttr",
        "ir.SymbolTable",
        "ir.TypeAttr",
        "ir.Value.replace_all_uses_with",
        "ir.WalkResult.ADVANCE",
        "passmanager.PassManager.parse",
    ],
    "jax._src.lib.mlir.dialects": [
        "hlo.ConvDimensionNumbers",
        "hlo.DotDimensionNumbers",
        "hlo.add",
        "hlo.complex",
        "hlo.convert",
        "hlo.dot_general",
        "hlo.imag",
        "hlo.real",
        "hlo.reduce_precision(exponent_bits, mantissa_bits)",
        "hlo.reshape",
        "hlo.slice",
        "sdy.AxisRefAttr",
        "sdy.DimensionShardingAttr",
        "sdy.MeshAttr",
        "sdy.MeshAxisAttr",
        "sdy.TensorShardingAttr",
    ],
    "jax._src.named_sharding": ["NamedSharding._to_xla_hlo_sharding"],
    "jax._src.pjit": [
        "_cpp_pjit_cache_explicit_attributes.clear",
        "_cpp_pjit_cache_fun_only.clear",
        "_pjit_lower_cached.cache_clear|_pjit_lower.cache_clear",
    ],
    "jax._src.sharding_impls": ["physical_sharding"],
    "jax._src.source_info_util": ["register_exclusion"],
    "jax._src.stages": [
        "Compiled.input_formats",
        "Compiled.output_formats",
        "Compiled.runtime_executable",
        "Traced.lower(lowering_platforms, _private_parameters)",
    ],
    "jax._src.traceback_util": ["register_exclusion"],
    "jax._src.xla_bridge": ["register_backend_factory(priority, fail_quietly)"],
}
# Needed only for some cost figures, and checked by the backlog process.
FOR_COST: Contract = {
    "jaxlib._jax": ["mlir.xla_computation_to_mlir_module"],
    "jaxlib.mlir.dialects.chlo": ["register_dialect"],
    "jaxlib.mlir.dialects.mhlo": ["register_mhlo_dialect"],
    "jaxlib.mlir.dialects.stablehlo": ["ConvDimensionNumbers", "DotDimensionNumbers"],
    "jaxlib.xla_client": [
        "Client.compile_and_load",
        "CompileOptions",
        "DeviceAssignment.create",
        "XlaComputation",
        "hlo.hlo_module_from_text|_xla.hlo_module_from_text",
    ],
}
# Needed only for fingerprints.
FOR_FINGERPRINTS: Contract = {
    "jax._src.cache_key": ["_hash_serialized_compile_options"],
    "jax._src.dispatch": ["_batched_device_put_impl", "device_put_p.impl"],
    "jax._src.interpreters.pxla": [
        "ExecuteReplicated.backend",
        "ExecuteReplicated.kept_var_idx",
        "MeshExecutable.create_cpp_call",
        "shard_args",
    ],
    "jax._src.lib": ["jax_jit", "xla_client.ArrayImpl", "xla_client.LoadedExecutable"],
    "jax._src.pjit": ["_get_fastpath_data(executable)"],
    "jax._src.stages": ["Lowered.compile"],
    "jax._src.tree_util": ["dispatch_registry.flatten", "dispatch_registry.register_node"],
}
# Slow to import, so checked only once the tests have imported Pallas.
FOR_KERNELS: Contract = {
    "jax._src.pallas.pallas_call": ["pallas_call_p"],
    "jax._src.pallas.mosaic.interpret.interpret_pallas_call|jax._src.pallas.mosaic.interpret": [
        "InterpretParams(detect_races)",
        "RaceDetectionState",
        "_shared_memory",
        "reset_tpu_interpret_mode_state|_clear_shared_memory",
    ],
}


class BrokenContract(Exception):
    """The installed JAX lacks a name or a parameter that accelci needs."""


def check(contract: Contract) -> None:
    if breaches := list(_breaches(contract)):
        raise BrokenContract("; ".join(breaches))


def _breaches(contract: Contract) -> Iterator[str]:
    for modules, entries in contract.items():
        try:
            module = _first(modules, importlib.import_module)
        except ImportError:
            yield f"there is no {modules}"
            continue
        for entry in entries:
            yield from _breaches_of(module, entry)


def _breaches_of(module: Any, entry: str) -> Iterator[str]:
    names, _, wanted = entry.removesuffix(")").partition("(")
    try:
        found = _first(names, lambda name: operator.attrgetter(name)(module))
    except AttributeError:
        yield f"{module.__name__} has no {names}"
        return
    for parameter in re.findall(r"[\w|]+", wanted):
        if _parameters(found).isdisjoint(parameter.split("|")):
            yield f"{module.__name__}.{names} takes no `{parameter}`"


def _first(choices: str, find: Callable[[str], Any]) -> Any:
    first, _, others = choices.partition("|")
    try:
        return find(first)
    except (ImportError, AttributeError):
        if not others:
            raise
        return _first(others, find)


def _parameters(function: Any) -> set[str]:
    """List the parameters that can be passed by name."""
    if hasattr(function, "__nb_signature__"):  # jaxlib's native functions have theirs as text.
        return set(re.findall(r"(\w+): ", function.__doc__))
    every = inspect.signature(function).parameters.values()
    return {p.name for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
