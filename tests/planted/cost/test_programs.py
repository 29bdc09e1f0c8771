"""Programs whose cost can be worked out by hand. tests/e2e/test_cost_figures.py has the answers."""

import operator
from unittest import mock

import jax
import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

pytestmark = pytest.mark.multiaccelerator


def mesh():
    return jax.make_mesh((4, 2), ("x", "y"), axis_types=(AxisType.Auto,) * 2)


def on(*spec, **options):
    return NamedSharding(mesh(), P(*spec), **options)


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def split(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=on("x"))


def build(function, argument, **options):
    jax.jit(function, **options).lower(argument).compile()


def repeated(step, x, times, **options):
    return lax.scan(lambda carry, _: (step(carry), None), x, length=times, **options)[0]


def square(x):
    return x @ x


def kernel(x, estimate):
    def double(x_ref, out_ref):
        out_ref[...] = x_ref[...] * 2

    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(double, result, cost_estimate=estimate)(x)


def test_product():
    build(square, floats(64, 64))


def test_elementwise():
    build(lambda x: jnp.sin(x) * x + x, floats(64, 64))


def test_elementwise_through_calls():
    build(lambda x: jnp.where(x > 0, jax.nn.relu(x * 2), x) + 1, floats(64, 64))


def test_convolution():
    build(lambda x: lax.conv(x, jnp.ones((16, 8, 3, 3)), (1, 1), "VALID"), floats(2, 8, 12, 12))


def test_cumulative_sum():
    build(lambda x: jnp.cumsum(x, axis=1), floats(64, 64))


def test_sharded_cumulative_sum():
    build(lambda x: jnp.cumsum(x, axis=0), split(4096, 64))


def test_length_from_the_caller():
    solve = jax.jit(lambda x, steps: lax.fori_loop(0, steps, lambda _, x: square(x), x))
    build(lambda x: solve(x, 10), floats(64, 64))


@pytest.mark.parametrize("wrap", [jax.checkpoint, jax.jit], ids=["checkpoint", "plain"])
def test_layers(wrap):
    def layer(x):
        return jnp.sin(x @ jnp.sin(x[:64].T @ jnp.tile(x[:64], 16))) @ jnp.tile(x[:64], (16, 1))

    def loss(x):
        for _ in range(8):
            x = wrap(layer)(x)
        return x.sum()

    build(jax.grad(loss), floats(1024, 64))


def test_axis_of_one_device():
    line = jax.make_mesh((8, 1), ("x", "y"), axis_types=(AxisType.Auto,) * 2)
    specs = {"mesh": line, "in_specs": P("x", "y"), "out_specs": P("x")}
    build(jax.shard_map(lambda x: lax.psum(x, "y"), **specs), floats(64, 64))


def test_under_mocks():
    with mock.patch("pathlib.Path.exists"), mock.patch("pathlib.Path.write_bytes") as write:
        build(square, floats(1024, 1024))
    write.assert_not_called()


def test_nested_loops():
    def inner(x):
        return repeated(square, x, 10, unroll=3, reverse=True)

    build(lambda x: lax.fori_loop(0, 5, lambda _, x: inner(x), x), floats(64, 64))


@pytest.mark.parametrize("loop", ["0 lt 7 2", "1 le 7 2", "7 gt 0 -3", "9 ge 0 -3", "2 ne 12 5"])
def test_counter(loop):
    start, comparison, bound, step = loop.split()

    def counted(x):
        return lax.while_loop(
            lambda carry: getattr(operator, comparison)(carry[0], int(bound)),
            lambda carry: (carry[0] + int(step), square(carry[1])),
            (int(start), x),
        )

    build(counted, floats(64, 64))


def test_open_loop():
    build(lambda x: lax.while_loop(lambda x: x[0, 0] < 7, square, x), floats(64, 64))


def test_branches():
    build(lambda x: lax.cond(x[0, 0] > 0, square, lambda x: square(square(x)), x), floats(64, 64))


def test_gathered_in_a_loop():
    build(lambda x: repeated(square, x, 3), split(64, 64), out_shardings=on("x"))


def test_by_hand():
    def exchange(x):
        return lax.psum_scatter(lax.psum(x, "y"), "x", tiled=True)

    build(jax.shard_map(exchange, mesh=mesh(), in_specs=P("x"), out_specs=P("x")), split(64, 64))


def test_donation():
    build(lambda x: x + 1, split(64, 64), donate_argnums=0)


@pytest.mark.filterwarnings("ignore:Some donated buffers")
def test_unusable_donation():
    build(lambda x: lax.with_sharding_constraint(x + 1, on()), split(64, 64), donate_argnums=0)


def test_result_on_the_host():
    build(lambda x: x + 1, split(64, 64), out_shardings=on("x", memory_kind="pinned_host"))


def test_kernels():
    estimate = pl.CostEstimate(flops=10**9, transcendentals=0, bytes_accessed=10**7)

    def of_a_shard(x):
        return lax.psum(repeated(lambda x: kernel(x, estimate), x, 3), "x")

    specs = {"in_specs": P("x"), "out_specs": P(), "check_vma": False}
    build(jax.shard_map(of_a_shard, mesh=mesh(), **specs), split(64, 128))


def test_kernel_without_estimate():
    build(lambda x: kernel(kernel(x, None), None), floats(1024, 1024))


def test_ragged_product():
    def mixed(x):
        return lax.ragged_dot(x, jnp.ones((4, 1024, 256)), jnp.full(4, 256))

    build(mixed, floats(1024, 1024))


def test_callback():
    build(lambda x: jax.pure_callback(abs, floats(1024, 1024), x), floats(1024, 1024))


def test_printed():
    build(lambda x: jax.debug.print("{}", square(x).sum()), split(64, 64))


def test_too_large_to_run():
    @jax.jit
    def pairs(x):
        return square(x[:, None] * x).sum()

    assert pairs(jnp.ones(2**18)) > 0


def test_larger_slice(tpu_compiler):
    compiler = tpu_compiler("v5p-128")
    rows = NamedSharding(compiler.mesh(rows=64), P("rows"))
    compiler.compile(
        lambda x: x.T @ x, jax.ShapeDtypeStruct((2**16, 512), "bfloat16", sharding=rows)
    )


def test_tiny():
    jnp.ones((8, 8)) @ jnp.ones((8, 8))
