"""Divide tests between runners, each of which works the split out alone."""

import hashlib
import heapq
from collections.abc import Mapping


def split(seconds: Mapping[str, float], count: int) -> dict[str, int]:
    """Give each unit its shard, from 0. The order in which they were collected does not matter."""
    loads = [(0.0, shard) for shard in range(count)]
    shard_of = {}
    for unit in sorted(seconds, key=lambda unit: (-seconds[unit], unit)):
        load, shard = loads[0]
        shard_of[unit] = shard
        heapq.heapreplace(loads, (load + max(seconds[unit], 1e-6), shard))
    return shard_of


def fingerprint(shard_of: Mapping[str, int]) -> str:
    """Return a digest of the split.

    Unless every runner has the same, a test runs twice or never.
    """
    return hashlib.sha256(repr(sorted(shard_of.items())).encode()).hexdigest()[:16]
