"""Every use that accelci makes of JAX's private names.

The modules import JAX, so import them only after the tests do. `simulation.proof` checks at the
start of each run that they still work.
"""
