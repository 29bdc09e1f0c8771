"""The `gke` table, which names the cluster that node pools belong to."""

import re
from dataclasses import dataclass
from typing import Annotated

from accelci.config.types import Endpoint, Limit
from accelci.config.values import matching

_REGION = r"[a-z]+-[a-z]+\d+"
_ZONE = rf"{_REGION}-[a-z][a-z0-9]*"


def resource_name(longest: int) -> object:
    rule = "lower-case letters, digits and hyphens, from a letter to a letter or digit"
    return matching(rf"[a-z]([a-z0-9-]{{0,{longest - 2}}}[a-z0-9])?", f"at most {longest} {rule}")


GkeName = Annotated[str, resource_name(40)]
ComputeName = Annotated[str, resource_name(63)]


@dataclass(frozen=True)
class Gke:
    project: Annotated[str, matching(r"[a-z0-9][a-z0-9.:-]*", "a project's id")] | None = None
    location: Annotated[str, matching(f"{_REGION}|{_ZONE}", "a region or a zone")] | None = None
    cluster: GkeName | None = None
    zone: Annotated[str, matching(_ZONE, "a zone such as us-east5-a")] | None = None
    endpoint: Endpoint | None = None
    timeout: Limit = 1800

    @property
    def region(self) -> str | None:
        match = re.match(_REGION, self.location or self.zone or "")
        return match[0] if match else None

    @property
    def node_zone(self) -> str | None:
        return self.zone or (None if self.location == self.region else self.location)

    def __post_init__(self) -> None:
        if self.zone and not self.zone.startswith(f"{self.region}-"):
            raise ValueError(f"the zone {self.zone} is not in the cluster's region, {self.region}.")
