"""Record each program that the simulated chips compile or run, and each value sent to them.

A program's result carries its origin: a digest of the program and of its arguments' origins. So
`a - b` differs from `b - a`, and nothing waits for a result or depends on how this CPU rounds.
Any other value is digested by its bytes.
"""

import contextlib
import functools
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import compress
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import api, cache_key, compiler, dispatch, dtypes, pjit, stages, tree_util
from jax._src.interpreters import pxla
from jax._src.lib import jax_jit, xla_client

from accelci_pytest.simulation.fingerprints import program_text
from accelci_pytest.simulation.fingerprints.trails import Trail, Trails
from accelci_pytest.simulation.jax_internals import hooks, lowering, mosaic
from accelci_pytest.simulation.jax_internals.patches import Patches

_ORIGIN = "_accelci_origin"
_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
_CALLS_HOST = re.compile(r"stablehlo\.(?:send|recv)|_python_\w*callback")
_UNSEEN = "it runs a program that accelci has not seen compiled"
_flatten = tree_util.dispatch_registry.flatten


class _Executable(NamedTuple):
    digest: bytes
    calls_host: bool


class _FastPath(NamedTuple):
    """The data on a program that JAX's C++ dispatch has but does not pass to its hook."""

    executable: _Executable
    constants: Sequence[Any]
    is_kept: Sequence[bool]  # For each constant and argument, whether the program takes it.
    results: Any  # The tree structure of the results.


class _Results(NamedTuple):
    """A pytree node around a run's results. When C++ builds it, we learn which program ran."""

    path: _FastPath
    leaves: Sequence[Any]


class _ThreadState(threading.local):
    is_busy = False  # Within a run or a transfer, whose inner steps are not recorded.
    results: _Results | None = None  # From the fast-path run that has just ended.


class Traffic:
    def __init__(self, trails: Trails, is_simulated: Callable[[Any], bool]) -> None:
        """`is_simulated` tells whether a client is the simulated one."""
        self._trails, self._is_simulated = trails, is_simulated
        self._thread = _ThreadState()
        self._by_address: dict[int, _Executable] = {}  # jaxlib's executables have no weak refs.
        self._of_calls = weakref.WeakKeyDictionary[Any, _Executable]()
        self._sees_fast_paths = False
        self._flags = b""

    def install(self) -> None:
        wrap = Patches().wrap
        wrap(compiler, "compile_or_get_cached", self._compile)
        wrap(pxla.MeshComputation, "compile", self._load)
        wrap(stages.Lowered, "compile", self._compile_ahead)
        wrap(pxla.ExecuteReplicated, "__call__", self._run)
        wrap(pjit, "_get_fastpath_data", self._fast_path)
        # A function that was compiled ahead of time then stays on the path through Python.
        wrap(pxla.MeshExecutable, "create_cpp_call", lambda *_, **__: None)
        wrap(pxla, "shard_args", self._without_noting)
        wrap(dispatch, "_batched_device_put_impl", self._put)
        wrap(dispatch.device_put_p, "impl", self._put)
        wrap(xla_client, "batched_device_put", self._put_shards)
        for name in filter(vars(xla_client.LoadedExecutable).get, ("execute", "execute_sharded")):
            wrap(xla_client.LoadedExecutable, name, self._run_directly)
        if jaxs_own := getattr(api, "_post_hook_state", None):  # JAX 0.6 does without fast paths.
            tree_util.dispatch_registry.register_node(
                _Results, lambda node: (node.leaves, node.path), self._take_results
            )
            hook = functools.partial(self._after_fast_run, jaxs_own)
            jax_jit.set_post_hook_state(type(jaxs_own)("accelci", hook, include_in_jit_key=False))
            self._sees_fast_paths = True
        hooks.forget_fast_paths()

    def read_flags(self) -> None:
        """Read the compiler's flags from the environment.

        libtpu reads them as the backend starts, and the project's code may have set them by then.
        """
        self._flags = ascii([os.environ.get(name) for name in _FLAGS]).encode()

    def require_every_run_noted(self) -> None:
        """Give up the fingerprint if a fast-path run reported its results but no arguments."""
        if self._thread.results is not None:
            self._thread.results = None
            self._trails.current().give_up(_UNSEEN)

    def _compile(self, own: Any, *args: Any, **kwargs: Any) -> Any:
        given = hooks.signature(own).bind(*args, **kwargs).arguments
        if not self._is_simulated(given["backend"]):
            return own(*args, **kwargs)
        known = None
        with self._guarded():
            known = self._describe(given["computation"], given["compile_options"])
        try:
            executable = own(*args, **kwargs)
        except Exception:  # A test may expect this refusal.
            self._note(known)
            raise
        self._by_address.pop(id(executable), None)
        if known:
            self._by_address[id(executable)] = known
        return executable

    def _describe(self, module: Any, options: Any) -> _Executable:
        text = lowering.text_of(module)
        digest = sha256(program_text.digest(text, mosaic.text_of) + self._flags)
        cache_key._hash_serialized_compile_options(digest, options)
        return _Executable(digest.digest(), bool(_CALLS_HOST.search(text)))

    def note_module(self, module: Any) -> None:
        with self._guarded():
            text = lowering.text_of(module)
            _append(self._trails.current(), program_text.digest(text, mosaic.text_of))

    def _load(self, own: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = own(*args, **kwargs)
        if self._is_simulated(loaded.unsafe_call.backend):
            if known := self._by_address.get(id(loaded.xla_executable)):
                self._of_calls[loaded.unsafe_call] = known
        return loaded

    def _compile_ahead(self, own: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = own(*args, **kwargs)
        call = getattr(compiled._executable, "unsafe_call", None)
        if call is not None and self._is_simulated(call.backend):
            self._note(self._of_calls.get(call))
        return compiled

    def _run(self, own: Any, call: Any, *args: Any) -> Any:
        if not self._is_simulated(call.backend):
            return self._without_noting(own, call, *args)
        if (known := self._of_calls.get(call)) is None:
            hooks.disable_fast_path(call)  # Later tests must not run it unseen.
        if self._thread.is_busy:
            return own(call, *args)
        values = [value for index, value in enumerate(args) if index in call.kept_var_idx]
        values += call.mut.in_mut if call.mut else ()
        origin = b""
        with self._guarded():
            origin = self._note(known, _flatten(values)[0])
        results = self._without_noting(own, call, *args)
        refs = call.mut.out_mut if call.mut else ()
        written = [_held_by(values[index]) for index in refs if index is not None]
        _mark(_flatten([results, written])[0], origin)
        return results

    def _run_directly(self, own: Any, executable: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._thread.is_busy:
            self._trails.current().give_up(_UNSEEN)
        return own(executable, *args, **kwargs)

    def _fast_path(self, own: Any, executable: Any, *args: Any, **kwargs: Any) -> Any:
        data = own(executable, *args, **kwargs)
        if data is None or not self._is_simulated(executable.unsafe_call.backend):
            return data
        known = self._of_calls.get(executable.unsafe_call)
        if known is None or not self._sees_fast_paths:
            return None
        tree, constants = data.out_pytree_def, getattr(data, "const_args", ())
        path = _FastPath(known, constants, data.kept_var_bitvec, tree)
        return data._replace(out_pytree_def=_flatten(_Results(path, [0] * tree.num_leaves))[1])

    def _take_results(self, path: _FastPath, leaves: Sequence[Any]) -> Any:
        results = path.results.unflatten(leaves)
        self.require_every_run_noted()
        self._thread.results = _Results(path, leaves)
        return results

    def _after_fast_run(
        self, jaxs_own: Any, function: Any, args: Any, kwargs: Any, out: Any
    ) -> None:
        thread = self._thread
        results, thread.results = thread.results, None
        if results and not thread.is_busy:
            # `_guarded` is inlined here, since this runs for each step of a tight loop.
            thread.is_busy = True
            try:
                path = results.path
                values = [*path.constants, *_flatten(_dynamic(function, args, kwargs))[0]]
                if len(values) != len(path.is_kept):
                    raise ValueError("its arguments do not match")
                _mark(results.leaves, self._note(path.executable, compress(values, path.is_kept)))
            except Exception as error:
                self._give_up(error)
            finally:
                thread.is_busy = False
        if check_for_nans := jaxs_own.value:
            check_for_nans(function, args, kwargs, out)

    def _note(self, executable: _Executable | None, values: Iterable[Any] = ()) -> bytes:
        trail = self._trails.current()
        if executable is None:
            trail.give_up(_UNSEEN)
            return b""
        trail.calls_host |= executable.calls_host
        return _append(trail, executable.digest, values)

    def _put(self, own: Any, *values: Any, **options: Any) -> Any:
        if self._thread.is_busy:
            return own(*values, **options)
        origins: list[bytes] = []
        with self._guarded():  # The transfer may consume them.
            origins = [b"".join(map(_origin_of, _flatten(value)[0])) for value in values]
        results = self._without_noting(own, *values, **options)
        for origin, value, result in zip(origins, values, results, strict=False):
            self._note_transfer(origin, result, is_new=result is not value)
        return results

    def _put_shards(
        self, own: Any, aval: Any, sharding: Any, xs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        result = own(aval, sharding, xs, *args, **kwargs)
        if not self._thread.is_busy:
            self._note_transfer(None, result, is_new=True)
        return result

    def _note_transfer(self, origin: bytes | None, result: Any, is_new: bool) -> None:
        with self._guarded():
            for array in _flatten(result)[0]:
                if isinstance(array, jax.Array) and self._is_on_chips(array.sharding):
                    source = _of_bytes(array) if origin is None else origin
                    place = _placement(array.sharding, array.shape)
                    new_origin = _append(self._trails.current(), source + place)
                    if is_new:
                        _mark([array], new_origin)

    def _is_on_chips(self, sharding: Any) -> bool:
        return self._is_simulated(next(iter(sharding.device_set)).client)

    def _without_noting(self, own: Any, *args: Any, **kwargs: Any) -> Any:
        thread = self._thread
        was_busy, thread.is_busy = thread.is_busy, True
        try:
            return own(*args, **kwargs)
        finally:
            thread.is_busy = was_busy

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Make an error in the block drop the test's fingerprint, rather than fail the test."""
        thread = self._thread
        was_busy, thread.is_busy = thread.is_busy, True
        try:
            yield
        except Exception as error:
            self._give_up(error)
        finally:
            thread.is_busy = was_busy

    def _give_up(self, error: Exception) -> None:
        kind = type(error).__name__
        self._trails.current().give_up(f"accelci could not digest a program or a value ({kind})")


def _append(trail: Trail, digest: bytes, values: Iterable[Any] = ()) -> bytes:
    """Add a step to the trail, and return the origin of its results."""
    origins = [getattr(value, _ORIGIN, None) or _origin_of(value) for value in values]
    origin = sha256(digest + b"".join(origins)).digest()
    trail.traffic.update(origin)
    trail.has_traffic = True
    return origin


def _mark(arrays: Iterable[Any], origin: bytes) -> None:
    for number, array in enumerate(arrays):
        if origin and type(array) is xla_client.ArrayImpl:
            setattr(array, _ORIGIN, b"%b%d," % (origin, number))


def _origin_of(value: Any) -> bytes:
    if isinstance(value, xla_client.ArrayImpl):
        return getattr(value, _ORIGIN, None) or _of_bytes(value)
    if (held := _held_by(value)) is not None:
        return b"".join(map(_origin_of, _flatten(held)[0]))
    value = getattr(dtypes, "canonicalize_value", np.asarray)(value)
    return _of_host_array(np.asarray(value, getattr(value, "dtype", None)))


def _held_by(value: Any) -> Any:
    """Return the array of a `jax.Ref` or of a token. A program replaces a ref's in place."""
    return getattr(getattr(value, "_refs", value), "_buf", None)


def _of_host_array(array: Any) -> bytes:
    digest = sha256(f"{array.dtype.name}{array.shape}".encode())
    if array.nbytes:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    return digest.digest()


def _of_bytes(array: Any) -> bytes:
    with jax.transfer_guard("allow"):
        return b"".join(_of_host_array(np.asarray(shard)) for shard in array._arrays)


@functools.lru_cache(256)
def _placement(sharding: Any, shape: tuple[int, ...]) -> bytes:
    parts = [(device.id, part) for device, part in sharding.devices_indices_map(shape).items()]
    return f"{sharding.memory_kind} {parts}".encode()


def _dynamic(function: Any, args: Any, kwargs: Any) -> Any:
    """Leave out a jitted function's static arguments."""
    info = getattr(function, "_jit_info", None)
    if info and info.static_argnums:
        static = {len(args) + number if number < 0 else number for number in info.static_argnums}
        args = [value for number, value in enumerate(args) if number not in static]
    if info and info.static_argnames and kwargs:
        kwargs = {name: value for name, value in kwargs.items() if name not in info.static_argnames}
    return (args, kwargs) if kwargs else args
