"""Make the CPU stand in for a TPU, and judge each program as a TPU's software would.

`level` is the interface to what judges the programs. `lowering_level` implements it with jaxlib
alone, and the package `libtpu` with the TPU's compiler. `cost` reports what the programs cost, and
`fingerprints` what each test depends on. Every private JAX name is in `jax_internals`.
"""
