"""Lower one program for the TPU, and for the CPU that runs it in the TPU's place."""

import contextlib
import dataclasses
import functools
import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax import lax
from jax._src import config, util
from jax._src.export import _export
from jax._src.interpreters import mlir
from jax._src.lax.control_flow import conditionals

from accelci_pytest.simulation.jax_internals import interpreter, rules, survey
from accelci_pytest.simulation.jax_internals.rounding import Rounding

_watching = threading.local()


class BackendProxy:
    """A proxy for a client during lowering, with some of its attributes overridden."""

    def __init__(self, client: Any, **answers: object) -> None:
        self._client = client
        vars(self).update(answers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def make_python_callback_from_host_send_and_recv(self, *args: Any, **kwargs: Any) -> object:
        return object()  # Only a real TPU would call it.


@dataclass(frozen=True)
class TpuLowering:
    result: Any
    kernels: Mapping[str, str]  # Each kernel's name, by a text that identifies the kernel.
    has_rules_of_its_own: bool  # The CPU or the TPU has its own rule for one of the primitives.


class Lowering:
    """JAX's request to lower a program, which can be run repeatedly and for either platform."""

    def __init__(self, lower: Any, kwargs: Mapping[str, Any]) -> None:
        self._lower, self._kwargs = lower, kwargs
        self._module_name, self.jaxpr = kwargs["module_name"], kwargs["jaxpr"]
        self._times = 0
        self._ir_context: Any = None

    @property
    def name(self) -> str:
        return str(self._module_name.removeprefix("jit(").removeprefix("jit_").removesuffix(")"))

    @property
    def client(self) -> Any:
        return self._kwargs["backend"]

    @functools.cached_property
    def survey(self) -> survey.Survey:
        return survey.of(self.jaxpr)

    def unchanged(self) -> Any:
        return self._lower(**self._kwargs)

    def for_tpu(self, backend: BackendProxy, every_kernel: bool) -> TpuLowering:
        """Lower for the TPU. With `every_kernel`, a kernel with `interpret` goes to Mosaic too."""
        kernels: dict[str, str] = {}
        with _seen_primitives() as primitives:
            result = self._lowered(self.jaxpr, backend, kernel_rules(kernels, every_kernel))
        own_rules = [mlir._platform_specific_lowerings[name] for name in ("cpu", "tpu")]
        differs = not primitives or any(p in table for p in primitives for table in own_rules)
        return TpuLowering(result, kernels, differs or self.survey.calls_export)

    def for_cpu(self, backend: BackendProxy, rounding: Rounding | None, as_tpu: bool) -> Any:
        """Lower for the CPU. With `as_tpu`, `platform_dependent` takes the TPU's branch."""
        overrides = [(p, interpreter.rule(rounding)) for p in survey.kernel_primitives()]
        overrides += rounding.rules() if rounding else ()
        if as_tpu:
            overrides += [(lax.cond_p, _tpu_branch), (conditionals.platform_index_p, _tpu_branch)]
            overrides.append((_export.call_exported_p, _tpu_export))
        jaxpr = interpreter.in_sequence(self.jaxpr) if self.survey.kernels > 1 else self.jaxpr
        result = self._lowered(jaxpr, backend, overrides)
        # The walk would add a few percent to the lowering of a program without products.
        if rounding and (rounding.has_seen_products or self.survey.calls_export):
            rounding.apply_to(result.module, is_partitioned=partitions_of(result.module) > 1)
        return result

    def _lowered(self, jaxpr: Any, backend: BackendProxy, overrides: Sequence[Any]) -> Any:
        parameters = self._kwargs["lowering_parameters"]
        every = (*(parameters.override_lowering_rules or ()), *overrides)
        changes = {
            "jaxpr": jaxpr,
            "backend": backend,
            "platforms": (backend.platform,),
            "lowering_parameters": dataclasses.replace(
                parameters, override_lowering_rules=every or None
            ),
        }
        self._times += 1
        quietly = _unnoticed() if self._times > 1 else contextlib.nullcontext()
        with quietly, _reusing(self._ir_context):
            result = self._lower(**{**self._kwargs, **changes})
        self._ir_context = result.module.context
        if not result.shape_poly_state.uses_dim_vars:
            return result
        # JAX would refine the symbolic shapes later, in a copy that the hooks would not recognise.
        result.shape_poly_state.uses_dim_vars = False
        return result._replace(module=mlir.refine_polymorphic_shapes(result.module))


def kernel_rules(
    kernels: dict[str, str], every_kernel: bool
) -> list[tuple[Any, Callable[..., Any]]]:
    """Return rules that lower kernels with Mosaic and record them in `kernels`."""

    def rule(ctx: Any, *args: Any, **params: Any) -> Any:
        own = rules.own_rule(ctx.primitive, "tpu")
        if params["interpret"] and not every_kernel:
            return own(ctx, *args, **params)
        bodies = survey.kernel_jaxprs(params)
        name = bodies[0].debug_info.func_name
        kernels[f"{name} {ctx.avals_in} {ctx.avals_out} {_text_of(bodies)}"] = name
        # An interpreter's callbacks make the kernel take an ordering token. Mosaic takes none.
        ctx.set_tokens_out(ctx.tokens_in)
        inner = ctx.replace(tokens_in=ctx.tokens_in.subset(()), tokens_out=None)
        return own(inner, *args, **{**params, "interpret": False})

    return [(primitive, rule) for primitive in survey.kernel_primitives()]


def _text_of(bodies: list[Any]) -> str:
    try:
        return str(bodies)
    except Exception:  # JAX cannot print every kernel that it lowers, as with nested `select_ref`.
        return str([step.primitive for body in bodies for step in survey.every_equation(body)])


def traced_for_tpu(traced: Any) -> tuple[Any, Mapping[str, str]]:
    """Lower a traced function for a TPU, and return its module and its kernels."""
    kernels: dict[str, str] = {}
    overrides = tuple(kernel_rules(kernels, every_kernel=jax.default_backend() != "tpu"))
    parameters = mlir.LoweringParameters(override_lowering_rules=overrides or None)
    with _outside_the_simulation():
        lowered = traced.lower(lowering_platforms=("tpu",), _private_parameters=parameters)
    return lowered.compiler_ir(), kernels


@contextlib.contextmanager
def _outside_the_simulation() -> Iterator[None]:
    _watching.is_outside = True
    try:
        yield
    finally:
        _watching.is_outside = False


def is_outside_the_simulation() -> bool:
    return getattr(_watching, "is_outside", False)


def _tpu_branch(ctx: Any, *args: Any, **params: Any) -> Any:
    for name in ("platforms", "branches_platforms"):
        if params.get(name) is not None:
            params[name] = tuple(map(_cpu_in_place_of_tpu, params[name]))
    return rules.own_rule(ctx.primitive, "cpu")(ctx, *args, **params)


def _cpu_in_place_of_tpu(platforms: Sequence[str] | None) -> tuple[str, ...] | None:
    if platforms is None:  # The default branch.
        return None
    return ("cpu",) if "tpu" in platforms else ()


def _tpu_export(ctx: Any, *args: Any, exported: Any, **params: Any) -> Any:
    """Give the CPU the code that was exported for the TPU."""
    names = tuple({"tpu": "cpu", "cpu": "host"}.get(name, name) for name in exported.platforms)
    exported = dataclasses.replace(exported, platforms=names)
    return rules.own_rule(ctx.primitive, "cpu")(ctx, *args, exported=exported, **params)


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    """Keep a second lowering out of the warnings, and out of what JAX's test utilities count."""
    listener, util.test_event_listener = getattr(util, "test_event_listener", None), None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        util.test_event_listener = listener


@functools.cache
def _watch_new_ir_contexts() -> None:
    own = mlir.make_ir_context
    mlir.make_ir_context = lambda: vars(_watching).pop("ir_context", None) or own()


@contextlib.contextmanager
def _reusing(ir_context: Any) -> Iterator[None]:
    """Reuse an MLIR context for the block's first module. A new one is as slow as a lowering."""
    _watch_new_ir_contexts()
    _watching.ir_context = ir_context
    try:
        yield
    finally:
        _watching.ir_context = None


@functools.cache
def _watch_rule_lookups() -> None:
    if own := getattr(mlir, "_get_override_lowering_rule", None):  # JAX 0.6 has none.

        def look_up(ctx: Any, primitive: Any) -> Any:
            if (seen := getattr(_watching, "primitives", None)) is not None:
                seen.add(primitive)
            return own(ctx, primitive)

        mlir._get_override_lowering_rule = look_up


@contextlib.contextmanager
def _seen_primitives() -> Iterator[set[Any]]:
    """Collect every primitive that this thread lowers, also within another one's rule."""
    _watch_rule_lookups()
    outer, _watching.primitives = getattr(_watching, "primitives", None), set()
    try:
        yield _watching.primitives
    finally:
        _watching.primitives = outer


def origin_of(jaxpr: Any) -> tuple[tuple[str, int] | None, str]:
    """Return where a program's function is defined, and the shapes of its arguments."""
    inner = getattr(jaxpr, "jaxpr", jaxpr)
    # The text is like "step at /project/model.py:12".
    place = re.search(r" at (.+):(\d+)$", inner.debug_info.func_src_info or "")
    shapes = str([getattr(variable.aval, "shape", None) for variable in inner.invars])
    return (place[1], int(place[2])) if place else None, shapes


def text_of(module: Any) -> str:
    """Print a module without source locations, so that moving code does not change the text."""
    return str(module.operation.get_asm(enable_debug_info=False))


def bytecode_of(module: Any) -> bytes:
    code = io.BytesIO()
    module.operation.write_bytecode(code)
    return code.getvalue()


def partitions_of(module: Any) -> int:
    return int(module.operation.attributes["mhlo.num_partitions"].value)


def uses_shardy() -> bool:
    setting = getattr(config, "use_shardy_partitioner", None)
    return setting is None or bool(setting.value)


def is_for_other_platforms(error: Exception) -> bool:
    """Tell whether the error comes from a function that `jax.export` made for other platforms."""
    return "was exported for platforms" in str(error)


def source_frames(error: BaseException) -> Iterator[tuple[str, int]]:
    """Yield where the operations that were being lowered were written, innermost first."""
    traceback, found = error.__traceback__, []
    while traceback:
        info = getattr(traceback.tb_frame.f_locals.get("eqn"), "source_info", None)
        found.append(getattr(info, "traceback", None))
        traceback = traceback.tb_next
    for written in filter(None, reversed(found)):
        yield from ((frame.file_name, frame.line_num) for frame in written.frames)
