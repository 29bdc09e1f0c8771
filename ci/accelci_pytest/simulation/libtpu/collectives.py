"""Find the collectives in the text of a program that libtpu has optimised."""

import math
import re
from collections import Counter

_KINDS = (
    "all-gather|all-reduce|reduce-scatter|(?:ragged-)?all-to-all|collective-(?:permute|broadcast)"
)
# The result of a `-start` also holds its operand, so its `-done` counts instead.
_COLLECTIVE = re.compile(
    rf" *(?:ROOT )?(\S+) = ([^=]*(?:/\*index=\d+\*/[^=]*)*) ({_KINDS})(?:-done)?\("
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,<=]*)\]")
_CHAIN = re.compile(r'chain_id="(\d+)"')


def in_program(text: str) -> list[tuple[str, int, int]]:
    """Return each kind with its count, and the bytes of its results on one device."""
    found: dict[tuple[str, str], tuple[str, int]] = {}
    computation = ""
    for line in text.splitlines():
        if line[:1] != " ":
            computation = line
        elif match := _COLLECTIVE.match(line):
            name, result, kind = match.groups()
            if kind == "all-reduce" and computation.startswith("%all-reduce-scatter"):
                # libtpu fuses a reduce-scatter from an all-reduce and a slice.
                kind, result = "reduce-scatter", computation.rpartition(" -> ")[2]
            # A collective that overlaps other work appears in each fusion of its chain.
            chain = _CHAIN.search(line)
            found[("chain", chain[1]) if chain else (computation, name)] = kind, _bytes_of(result)
    counts, sizes = Counter[str](), Counter[str]()
    for kind, size in found.values():
        counts[kind] += 1
        sizes[kind] += size
    return [(kind, counts[kind], sizes[kind]) for kind in sorted(counts)]


def _bytes_of(result: str) -> int:
    arrays = _ARRAY.findall(result)
    sizes = (
        int(bits or 8) * math.prod(map(int, re.findall(r"\d+", dims))) for bits, dims in arrays
    )
    return sum(sizes) // 8
