"""Run Pallas kernels in JAX's TPU interpreter, and tell its limitations from a kernel's faults.

The interpreter is chosen only when a kernel is lowered for the CPU. Its global switch would change
tracing, and so break `vmap` and differentiation where a TPU does not.
"""

import contextlib
import dataclasses
import functools
import importlib
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax._src import callback, core, dispatch
from jax._src.interpreters import mlir

from accelci_pytest.simulation import padding
from accelci_pytest.simulation.jax_internals import rules, survey
from accelci_pytest.simulation.jax_internals.rounding import Rounding

# The interpreter has no error types of its own, so its findings can be told only by their text.
_FAULT = re.compile(
    r"(Out-of-bounds (read|write|swap|masked swap|block)|Revisited block|RACE DETECTED).*(\n  .*)*"
)
_MIN_DEADLOCK_SECONDS = 5
_ORDERED = callback._OrderedIOEffect
_our_modes: list[Any] = []
_inside = threading.local()
_one_at_a_time = threading.Lock()  # The interpreter's state is global.
_running: "KernelRun | None" = None


class CannotInterpret(Exception):
    """The interpreter cannot run a kernel, which may well be fine on a TPU."""


class KernelFault(Exception):
    """The interpreter has found something that goes wrong on a TPU too."""


def _module() -> Any:
    try:
        return importlib.import_module("jax._src.pallas.mosaic.interpret.interpret_pallas_call")
    except ModuleNotFoundError:  # JAX 0.6 has it in one module.
        return importlib.import_module("jax._src.pallas.mosaic.interpret")


@functools.cache
def _mode(checks_bounds: bool, may_race: bool) -> Any:
    reads = {} if checks_bounds else {"out_of_bounds_reads": "uninitialized"}
    mode = _module().InterpretParams(detect_races=may_race, **reads)
    _our_modes.append(mode)
    if may_race:  # Before JAX 0.12, the interpreter only prints a race.
        vars(sys.modules[_module().RaceDetectionState.__module__])["print"] = _print_or_raise
    return mode


def _print_or_raise(message: str) -> None:
    if _running and is_calling_back():
        raise RuntimeError(message)
    print(message)


def _mode_for(params: dict[str, Any]) -> Any:
    # Race detection is slow, and a kernel without an asynchronous copy has no races.
    return _mode(
        checks_bounds=not getattr(params["compiler_params"], "disable_bounds_checks", False),
        may_race="dma_start" in _primitives_in(params),
    )


def _is_ours(mode: object) -> bool:
    return any(mode is ours for ours in _our_modes)


def _primitives_in(params: dict[str, Any]) -> set[str]:
    jaxprs = survey.kernel_jaxprs(params)
    return {step.primitive.name for jaxpr in jaxprs for step in survey.every_equation(jaxpr)}


def _refuse_what_it_gets_wrong(params: dict[str, Any]) -> None:
    """Raise for a kernel that the interpreter would run with other results than a TPU."""
    if "prng_random_bits" in _primitives_in(params):
        raise CannotInterpret("it gives zeros for the TPU's random bits")
    for block in getattr(params.get("grid_mapping"), "block_mappings", ()):
        if getattr(getattr(block.pipeline_mode, "revisit", None), "name", None) == "ANY":
            raise CannotInterpret("it does not know RevisitMode.ANY")
    arguments = [var.aval for jaxpr in survey.kernel_jaxprs(params) for var in jaxpr.invars]
    if any(isinstance(aval, core.ShapedArray) for aval in arguments):
        raise CannotInterpret("it loses the value of a scalar that the kernel captures")
    is_poisoning = getattr(jax.config, "jax_pallas_poison_buffers", False)
    if is_poisoning and any(getattr(aval.dtype, "kind", None) == "i" for aval in arguments):
        raise CannotInterpret("it poisons integers with another value than a TPU")


def rule(rounding: Rounding | None) -> Callable[..., Any]:
    """Return the rule that lowers a kernel for the CPU."""

    def lower_kernel(ctx: Any, *args: Any, **params: Any) -> Any:
        own = rules.own_rule(ctx.primitive, "cpu")
        callbacks = ctx.module_context.host_callbacks
        before = len(callbacks)
        if params["interpret"] and not _is_ours(params["interpret"]):
            results = own(ctx, *args, **params)
        else:
            results = with_our_mode(own, ctx, args, params)
        callbacks[before:] = map(_guarded, callbacks[before:])
        return results

    def with_our_mode(own: Any, ctx: Any, args: Any, params: dict[str, Any]) -> Any:
        _refuse_what_it_gets_wrong(params)
        is_in_sequence = _ORDERED in ctx.tokens_in.effects()
        inner = ctx if is_in_sequence else ctx.replace(tokens_in=mlir.TokenSet.create([_ORDERED]))
        with rounding.in_kernel(ctx.module_context) if rounding else contextlib.nullcontext():
            return own(inner, *args, **{**params, "interpret": _mode_for(params)})

    return lower_kernel


def _begin_sequence(ctx: Any) -> list[Any]:
    tokens = {**dict(mlir.TokenSet.create([_ORDERED]).items()), **dict(ctx.tokens_in.items())}
    ctx.set_tokens_out(mlir.TokenSet(tokens))
    return []


_begin_sequence_p = core.Primitive("begin_sequence")
_begin_sequence_p.multiple_results = True
mlir.register_lowering(_begin_sequence_p, _begin_sequence)
getattr(mlir, "_uncacheable_primitives", set()).add(_begin_sequence_p)


def in_sequence(closed: Any) -> Any:
    """Make a program run its kernels one after another, since the interpreter's state is global."""
    begin = core.new_jaxpr_eqn([], [], _begin_sequence_p, {}, core.no_effects)
    return _replaced(closed, [begin, *_with_ordered_kernels(closed, {}).eqns], closed.effects)


def _replaced(jaxpr: Any, equations: list[Any], effects: Any) -> Any:
    if isinstance(jaxpr, core.Jaxpr):
        return jaxpr.replace(eqns=equations, effects=effects)
    return jaxpr.replace(jaxpr=_replaced(jaxpr.jaxpr, equations, effects))


def _with_ordered_kernels(value: Any, known: dict[int, Any]) -> Any:
    """Give each kernel within a jaxpr an ordered effect. Return any other value unchanged."""
    if isinstance(value, tuple) and any(map(survey.is_jaxpr, value)):
        items = [_with_ordered_kernels(item, known) for item in value]
        return value if all(a is b for a, b in zip(items, value, strict=True)) else tuple(items)
    if not survey.is_jaxpr(value):
        return value
    if id(value) not in known:
        known[id(value)] = value
        equations = [_ordered_equation(equation, known) for equation in value.eqns]
        if any(new is not old for new, old in zip(equations, value.eqns, strict=True)):
            known[id(value)] = _replaced(value, equations, {*value.effects, _ORDERED})
    return known[id(value)]


def _ordered_equation(equation: Any, known: dict[int, Any]) -> Any:
    params = equation.params
    if survey.is_kernel(equation):
        changes = {} if params["interpret"] else {"interpret": _mode_for(params)}
    else:
        ordered = {name: _with_ordered_kernels(value, known) for name, value in params.items()}
        changes = {name: value for name, value in ordered.items() if value is not params[name]}
    if not changes:
        return equation
    return equation.replace(params={**params, **changes}, effects={*equation.effects, _ORDERED})


def is_calling_back() -> bool:
    """Tell whether this thread is in an interpreter callback, which runs its own small programs."""
    return getattr(_inside, "is_set", False)


# JAX logs each error of a callback with its traceback, but `run` already reports the error.
callback.logger.addFilter(lambda _: not (_running and _running.errors))


def _guarded(own: Callable[..., Any]) -> Callable[..., Any]:
    def call_back(*args: Any) -> Any:
        run, _inside.is_set = _running, True
        try:
            if run and run.errors:
                raise CannotInterpret("it has been stopped")
            return own(*args)
        except BaseException as error:
            if run:
                run.stop(error)
            raise
        finally:
            _inside.is_set = False
            if run:
                run.last_step = time.monotonic()

    return call_back


@dataclasses.dataclass
class KernelRun:
    """The state of one run of a program with kernels, shared by the threads of its devices."""

    errors: list[BaseException] = dataclasses.field(default_factory=list)
    last_step: float = dataclasses.field(default_factory=time.monotonic)

    def stop(self, error: BaseException) -> None:
        """Note the error, and wake every device that waits for another."""
        self.errors.append(error)
        if shared := _module()._shared_memory:
            shared._failure = getattr(shared, "_failure", None) or error
            shared.barrier.abort()
            shared.clean_up_barrier.abort()

    def time_out(self) -> None:
        quiet = time.monotonic() - self.last_step
        if _module()._shared_memory and quiet > _MIN_DEADLOCK_SECONDS:
            self.stop(KernelFault(f"It has waited {quiet:.0f} s for a signal that never comes."))
        else:
            self.stop(CannotInterpret("it takes longer than cpu-time-limit"))


def run(execute: Callable[[], Any], seconds: float | None) -> Any:
    """Run a program with kernels to its end, or raise KernelFault or CannotInterpret."""
    with _one_at_a_time, _following(seconds) as followed:
        try:
            results = jax.block_until_ready(execute())
            dispatch.runtime_tokens.block_until_ready()
            return results
        except Exception:
            if not followed.errors:
                raise
    raise _explained(followed.errors[0])


@contextlib.contextmanager
def _following(seconds: float | None) -> Iterator[KernelRun]:
    global _running
    followed = _running = KernelRun()
    timer = threading.Timer(seconds or threading.TIMEOUT_MAX, followed.time_out)
    timer.daemon = True
    timer.start()
    try:
        yield followed
    finally:
        timer.cancel()
        if followed.errors:
            for token in dispatch.runtime_tokens.output_runtime_tokens.values():
                with contextlib.suppress(Exception):  # Each device has to stop before the reset.
                    token.block_until_ready()
            dispatch.runtime_tokens.clear()
            reset = getattr(_module(), "reset_tpu_interpret_mode_state", None)  # Not in JAX 0.6.
            (reset or _module()._clear_shared_memory)()
        _running = None


def _explained(error: BaseException) -> BaseException:
    if isinstance(error, KernelFault | CannotInterpret):
        return error
    first = error
    while isinstance(first, threading.BrokenBarrierError) and first.__context__:
        first = first.__context__
    text = "".join(traceback.format_exception_only(type(first), first)).strip()
    if fault := _FAULT.search(text):
        if padding.stays_in_padding(fault[0]):
            return CannotInterpret("it lacks the padding of an array in HBM, which a copy reaches")
        return KernelFault(fault[0])
    return CannotInterpret(text.rpartition("\n")[2])
