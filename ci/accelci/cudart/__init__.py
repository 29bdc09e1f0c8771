"""Find how binaries are linked to the CUDA runtime, and plan a build for each mode."""
