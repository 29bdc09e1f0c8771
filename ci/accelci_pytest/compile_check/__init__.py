"""Compiling the programs of a simulated run for the real TPU, with libtpu and no chip."""
