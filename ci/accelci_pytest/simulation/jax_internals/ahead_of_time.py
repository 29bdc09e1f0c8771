"""Compile a module for compile-only devices. Used in libtpu's helper process."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import xla_client

from accelci_pytest.simulation.level import CompileSettings


def compile_module(code: bytes, devices: Sequence[Any], settings: CompileSettings) -> Any:
    chosen = [devices[number] for number in settings.device_ids]
    options = compiler.get_compile_options(1, len(chosen), np.array([[d.id for d in chosen]]))
    options.env_option_overrides = list(settings.overrides)
    build = options.executable_build_options
    build.use_shardy_partitioner = settings.shardy
    build.allow_spmd_sharding_propagation_to_parameters = list(settings.free_inputs)
    build.allow_spmd_sharding_propagation_to_output = list(settings.free_outputs)
    if settings.effort:
        build.optimization_level, build.memory_fitting_level = settings.effort
    with mlir.make_ir_context():
        module = mlir.ir.Module.parse(code)
    device_list = xla_client.DeviceList(tuple(chosen))
    try:
        return chosen[0].client.compile(module, device_list, options)
    except TypeError:  # JAX 0.6 takes the bytes.
        return chosen[0].client.compile(code, device_list, options)
