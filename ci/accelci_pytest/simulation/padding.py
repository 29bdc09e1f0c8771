"""Tell an access to a buffer's padding from one that is out of bounds on a TPU too.

A TPU pads an array in HBM to whole tiles, and `emit_pipeline` copies the whole of the last one.
JAX's interpreter has no padding, so it reports such a copy as out of bounds.
"""

import re

_ACCESS = re.compile(r" hbm \d+\): \w+ \[\((.*)\)\] but buffer has shape \(([\d, ]*)\)")
_INDEX = re.compile(r"slice\((-?\d+), (-?\d+), \w+\)|(-?\d+)")
_NUMPY_SCALAR = re.compile(r"np\.\w+\((-?\d+)\)")
_MATRIX_TILE, _LARGEST_VECTOR_TILE = (8, 128), (1024,)


def stays_in_padding(finding: str) -> bool:
    """Return whether the out-of-bounds access in the interpreter's message only reaches padding."""
    if not (access := _ACCESS.search(finding)):
        return False
    shape = [int(size) for size in re.findall(r"\d+", access[2])]
    tile = _LARGEST_VECTOR_TILE if len(shape) == 1 else (1,) * (len(shape) - 2) + _MATRIX_TILE
    indexes = _NUMPY_SCALAR.sub(r"\1", access[1])
    ranges = [
        (int(index), int(index) + 1) if index else (int(start), int(stop))
        for start, stop, index in _INDEX.findall(indexes)
    ]
    return bool(ranges) and all(
        0 <= start < size and stop <= size + -size % side
        for (start, stop), size, side in zip(ranges, shape, tile, strict=False)
    )
