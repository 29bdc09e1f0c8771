"""Show that each part of the simulation works with the installed JAX."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from accelci_pytest.simulation.findings import Ledger, failure_behind
from accelci_pytest.simulation.fingerprints.trails import Trail, Trails
from accelci_pytest.simulation.jax_internals import contract, hooks
from accelci_pytest.simulation.level import Description, KnownBad

_TILE, _BEYOND_ANY_VMEM = (8, 128), (8192, 8192)


class Disproved(Exception):
    """A part of the simulation has not done what it should."""


def pallas() -> Any:
    """Return Pallas if the tests have imported it. Importing it only for a proof is too slow."""
    return sys.modules.get("jax.pallas") or sys.modules.get("jax.experimental.pallas")


def prove_plain_program(installed: hooks.Hooks[Any], ledger: Ledger) -> None:
    installed.steps_seen.clear()
    result = jax.jit(lambda x: -x)(np.float32(1))
    if reason := ledger.notes.stand_in_reason:
        raise Disproved(reason)
    on_host = jax.device_put(result, jax.local_devices(backend="cpu")[0])
    if np.asarray(on_host) != -1:
        raise Disproved(f"a plain program gave {on_host}, not -1")
    if unseen := [step for step in hooks.HookedStep if step not in installed.steps_seen]:
        raise Disproved(f"a plain program got past the hook for {unseen[0].value}")


def prove_traffic(trails: Trails) -> None:
    """Check that a trail's digest follows the arguments of runs and the values of transfers."""
    subtract = jax.jit(lambda a, b: a - b)

    def digest_of(run: Callable[..., Any], *args: Any) -> bytes:
        trails.open.append(trail := Trail())
        run(*args)
        trails.open.pop()
        if trail.obstacle:
            raise Disproved(trail.obstacle)
        return trail.traffic.digest()

    with jax.disable_jit(False), jax.transfer_guard("allow"):
        one, two = np.float32(1), np.float32(2)
        # A program's first run goes through Python and later ones do not, so try both.
        first = digest_of(subtract, one, two)
        again = digest_of(subtract, one, two)
        swapped = digest_of(subtract, two, one)
        if first != again or first == swapped:
            raise Disproved("a program's runs were not told apart by their arguments")
        if digest_of(jax.device_put, one) == digest_of(jax.device_put, two):
            raise Disproved("two transfers were not told apart")


def prove_identity(description: Description, number_of: Callable[[int], int]) -> None:
    device, (kind, _) = jax.local_devices(backend="tpu")[0], description.chip
    seen = jax.default_backend(), device.device_kind, list(device.coords)
    if seen != ("tpu", kind, description.devices[number_of(device.id)]["coords"]):
        raise Disproved(f"the first device says that it is {seen}")
    if jax.devices("cpu")[0].platform != "cpu":
        raise Disproved("the host's CPU says that it is a TPU")
    # A host callback lowers differently for a TPU and a CPU, so it tests both lowerings.
    negate, one = jax.jit(lambda x: jax.pure_callback(np.negative, x, x)), np.float32(1)
    if "python_cpu_callback" in negate.lower(one).as_text():
        raise Disproved("a program was lowered for the CPU")
    if np.asarray(negate(one)) != -1:
        raise Disproved("the CPU did not run a program")


def prove_rounding() -> None:
    # The value lies halfway between two bfloat16 numbers, and rounds to the even one, 1.
    diagonal = np.eye(2, dtype=np.float32) * np.float32(1.00390625)
    for precision, expected in (("default", 1), ("highest", 1.0078277587890625)):
        square = jax.jit(lambda x, p=precision: jax.numpy.matmul(x, x, precision=p))(diagonal)
        if (found := np.asarray(square)[0, 0]) != expected:
            raise Disproved(f"a product at {precision} precision gave {found}, not {expected}")


def prove_check(ledger: Ledger, known_bad: KnownBad) -> None:
    bad = jax.jit(known_bad.function)
    _expect(ledger, "a good program", jax.jit(lambda x: -x), None)
    _expect(ledger, "a bad program", bad, known_bad.phrase)
    _expect(ledger, "a bad program's second run", bad, known_bad.phrase)
    hooks.forget_lowerings()


def prove_kernel_check(ledger: Ledger) -> None:
    block = pallas().BlockSpec((4, 4), lambda: (0, 0))  # Only a TPU's lowering refuses this shape.
    call = _copying_kernel(in_specs=[block], out_specs=block)
    _expect(ledger, "a bad kernel", lambda x: jax.jit(call).lower(x).compile(), "Pallas TPU")


def prove_kernel_memory(ledger: Ledger) -> None:
    call = _copying_kernel(shape=_BEYOND_ANY_VMEM)
    given = jax.ShapeDtypeStruct(_BEYOND_ANY_VMEM, "float32")
    _expect(ledger, "a huge kernel", lambda _: jax.jit(call).lower(given).compile(), "space vmem")


def prove_interpreter(ledger: Ledger) -> None:
    contract.check(contract.FOR_KERNELS)
    copied = jax.jit(_copying_kernel())(np.ones(_TILE, np.float32))
    if reason := ledger.notes.stand_in_reason:
        raise Disproved(reason)
    if not np.asarray(copied).all():
        raise Disproved("a kernel did not copy its argument")


def _copying_kernel(shape: tuple[int, int] = _TILE, **specs: Any) -> Any:
    def kernel(x_ref: Any, out_ref: Any) -> None:
        out_ref[...] = x_ref[...]

    return pallas().pallas_call(kernel, jax.ShapeDtypeStruct(shape, "float32"), **specs)


def _expect(ledger: Ledger, what: str, function: Any, phrase: str | None) -> None:
    """Require a rejection that contains `phrase`, or no rejection if `phrase` is None."""
    try:
        jax.block_until_ready(function(np.ones(_TILE, np.float32)))
        failure = ledger.notes.unraised.pop() if ledger.notes.unraised else None
    except Exception as error:
        if (failure := failure_behind(error)) is None:
            raise
    if failure is None and phrase:
        raise Disproved(f"{what} was not rejected")
    if failure and not (phrase and phrase in failure.message):
        raise Disproved(f"{what} gave this: {failure.message[:300]}...")
