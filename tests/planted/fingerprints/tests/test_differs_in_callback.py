import jax
from mylib import host_side


def test_callback(x):
    assert jax.pure_callback(host_side.scale, x, x).min() == 2
