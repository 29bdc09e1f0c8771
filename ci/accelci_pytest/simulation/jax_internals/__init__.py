"""This package holds every private JAX name that accelci uses.

Its modules import JAX, so import them only once the tests have. `simulation.proof` shows at the
start of each run that they still work.
"""
