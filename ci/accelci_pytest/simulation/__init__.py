"""This package makes the CPU stand in for a TPU, with libtpu as the judge of each program.

It owns the simulated devices, the compiler, the proof that both work, and every private JAX name.
"""
