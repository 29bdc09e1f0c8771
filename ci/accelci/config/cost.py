"""The `cost` table."""

from dataclasses import dataclass
from typing import Annotated

from accelci.config.types import Count
from accelci.config.values import at_least

Increase = Annotated[float, at_least(0)]
Floor = Annotated[float, at_least(0.000001)]


@dataclass(frozen=True)
class Cost:
    keep: bool = True
    max_increase: Increase | None = None
    # A rise that is smaller than its floor raises no alarm, whatever its percentage.
    floor_mib: Floor = 1.0
    floor_gflops: Floor = 0.1
    floor_microseconds: Floor = 10.0
    floor_compilations: Count = 2
    floor_collectives: Count = 10
