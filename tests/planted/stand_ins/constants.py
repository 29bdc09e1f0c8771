from kernels import TILE, uninterpretable

BITS = uninterpretable(TILE)
