"""Make the CPU stand in for a TPU, and judge each program as a TPU's software would.

`level` is the interface to the judge. `lowering_level` needs jaxlib alone, and the package
`libtpu` adds the TPU's compiler. `cost` keeps the programs' figures. Every private JAX name
is in `jax_internals`.
"""
