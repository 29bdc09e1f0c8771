"""How binaries are linked to the CUDA runtime, and builds that prove their mode."""
