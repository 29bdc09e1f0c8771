"""This package finds how binaries are linked to the CUDA runtime, and plans builds of each mode."""
