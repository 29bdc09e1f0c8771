"""Ask JAX about its backends without starting them."""

from jax._src import xla_bridge


def have_started() -> bool:
    return bool(xla_bridge.backends_are_initialized())
