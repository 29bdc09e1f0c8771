"""Showing at start-up that the check passes a good program and catches a bad one."""

import sys
import warnings
from typing import Any

from accelci_pytest.protocol import ProgramStatus
from accelci_pytest.simulation import jax_internals
from accelci_pytest.simulation.programs import Program, Programs

_NO_SUCH_TARGET = "accelci_known_bad"


def prove(programs: Programs) -> None:
    """Switch the check off, with the reason, unless it works."""
    import jax

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with jax.disable_jit(False), jax.transfer_guard("allow"):
                _prove_programs(programs)
                if pallas := sys.modules.get("jax.pallas") or sys.modules.get(
                    "jax.experimental.pallas"
                ):
                    _prove_kernel(programs, pallas)
        except Exception as error:
            programs.defeated(f"{type(error).__name__}: {error}")


def _expect(programs: Programs, what: str, program: Program | None, phrase: str | None) -> None:
    """`phrase` is in the rejection that we expect; None means that it compiles."""
    if program is None:
        raise AssertionError(f"{what} was not seen")
    programs.decide(program)
    if (
        program.status != (ProgramStatus.REJECTED if phrase else ProgramStatus.COMPILED)
        or (phrase or "") not in program.message
    ):
        raise AssertionError(f"{what} was {program.status}. {program.message[:300]}".strip())


def _prove_programs(programs: Programs) -> None:
    import jax
    import numpy as np

    def run(function: Any) -> Program | None:
        jax.block_until_ready(function(np.ones(8, np.float32)))
        return next(iter(programs.take_used()), None)

    def cpu_only(x: Any) -> Any:
        on_tpu = jax.ffi.ffi_call(_NO_SUCH_TARGET, jax.ShapeDtypeStruct(x.shape, x.dtype))
        return jax.lax.platform_dependent(x, tpu=on_tpu, default=lambda x: -x)

    bad = jax.jit(cpu_only)
    _expect(programs, "a good program", run(jax.jit(lambda x: -x)), None)
    _expect(programs, "a bad program", run(bad), _NO_SUCH_TARGET)
    jax_internals.forget_fast_paths()
    _expect(programs, "a bad program's second run", run(bad), _NO_SUCH_TARGET)


def _prove_kernel(programs: Programs, pallas: Any) -> None:
    """Were interpret mode not undone, a kernel that only Mosaic refuses would pass."""
    import jax

    def kernel(x_ref: Any, out_ref: Any) -> None:
        out_ref[...] = x_ref[...]

    shape, block = (
        jax.ShapeDtypeStruct((8, 128), "float32"),
        pallas.BlockSpec((4, 4), lambda: (0, 0)),
    )
    programs.last_lowered = None
    jax.jit(pallas.pallas_call(kernel, shape, in_specs=[block], out_specs=block)).lower(shape)
    _expect(programs, "a bad kernel", programs.last_lowered, "Pallas TPU")
