import jax.numpy as jnp

ONE = float(jnp.cos(0.0))  # becomes: ONE = float(jnp.exp(0.0))
