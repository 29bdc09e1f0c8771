import jax.numpy as jnp

TABLE = jnp.arange(7)
