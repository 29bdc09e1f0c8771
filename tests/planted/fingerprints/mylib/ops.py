"""A line with `# becomes:` is replaced in the changed copy. `old_name` is renamed in the other."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl


@jax.jit
def old_name(x):
    return {"old_name": jnp.where(x > 0, x, 1.0)}


def _old_name_kernel(x_ref, out_ref):
    out_ref[...] = x_ref[...] + 1


def steady(x):
    positive = jax.jit(old_name)(x)["old_name"]
    return pl.pallas_call(_old_name_kernel, out_shape=x)(positive)


@functools.partial(jax.jit, static_argnums=1, static_argnames="unused")
def repeated(x, times, *, scale, dead=None, unused=None):
    return x * times * scale


@functools.partial(jax.jit, donate_argnums=0)
def consumed(x):
    return x + 1


@jax.jit
def program(x):
    return x * 2  # becomes: return x * 3


def _kernel(x_ref, out_ref):
    out_ref[...] = x_ref[...] * 2  # becomes: out_ref[...] = x_ref[...] * 3


def kernel(x):
    return pl.pallas_call(_kernel, out_shape=x)(x)


def swapped(a, b):
    for _ in range(3):  # JAX runs the later ones from C++.
        a - b
    return a - b  # becomes: return b - a


def late_scalar(x):
    for scale in (1.0, 2.0, 3.0):  # becomes: for scale in (1.0, 2.0, 4.0):
        repeated(x, 2, scale=scale)


def late_array(x):
    for last in (0, 0, 1):  # becomes: for last in (0, 0, 2):
        x + np.full(x.shape, last, np.float32)


def steps(x):
    for _ in range(5):  # becomes: for _ in range(6):
        jnp.sin(x)


def in_order(x):
    return jnp.sin(x), jnp.cos(x)  # becomes: return jnp.cos(x), jnp.sin(x)


def sent():
    return jax.device_put(np.arange(3))  # becomes: return jax.device_put(np.arange(1, 4))


def from_callback():
    value = 1  # becomes: value = 2
    sharding = jax.sharding.SingleDeviceSharding(jax.devices()[0])
    return jax.make_array_from_callback((2,), sharding, lambda _: np.full(2, value))


def placed(x):
    number = 0  # becomes: number = 1
    return jax.device_put(x, jax.devices()[number])


def large_constant(x):
    table = np.arange(50_000, dtype=np.float32)
    table[25_000] = 0  # becomes: table[25_000] = 1
    return jax.jit(lambda x: x + table)(x)


def with_options(x):
    limit = 1024  # becomes: limit = 2048
    return jax.jit(jnp.tanh, compiler_options={"xla_tpu_scoped_vmem_limit_kib": limit})(x)


def only_compiled(x):
    function = jnp.exp  # becomes: function = jnp.log
    return jax.jit(function).lower(x).compile()


def key():
    return jax.random.key(0)  # becomes: return jax.random.key(1)


def for_fixture():
    return float(jnp.ones(2).sum())  # becomes: return float(jnp.ones(1)[0] * 2)


def for_teardown():
    jnp.ones(5)  # becomes: jnp.ones(6)


@functools.cache
def cached_table(size):
    return jnp.arange(size)


@functools.cache
def cached_on_host():
    return float(jnp.ones(3).max())  # becomes: return float(jnp.ones(3).min())


def through_a_ref():
    refs = jax.new_ref(jnp.ones(2)), jax.new_ref(jnp.ones(2))
    refs[0][...] = jnp.zeros(2)
    return refs[0][...]  # becomes: return refs[1][...]
