"""List the versions or nightly dates between the two ends of a bisect."""

import contextlib
import datetime

from packaging.version import Version

from accelci.errors import UsageError
from accelci.flavors import nightly, sources, stack
from accelci.flavors.inputs import Inputs


def versions(inputs: Inputs, name: str, low: Version, high: Version) -> list[Version]:
    """List the versions strictly between the ends, in order: nightlies if either end is one."""
    if sources.nightly_date(low) or sources.nightly_date(high):
        wheels = nightly.by_date(_source(inputs, name), name).values()
        return sorted(
            w.version for w in wheels if low < Version(w.version.public) < Version(high.public)
        )
    found = [high]
    with contextlib.suppress(UsageError):  # uv fails once there is no lower version.
        while True:
            # Asking uv respects the user's mirror, and skips wheels for other platforms.
            wanted, goal = f"{name}>{low},<{found[-1]}", f"list the releases of {name}"
            found.append(inputs.uv.pick(wanted, "--no-build", as_of=None, goal=goal))
    return list(reversed(found[1:]))


def dates(inputs: Inputs, low: datetime.date, high: datetime.date) -> list[datetime.date]:
    """List the days strictly between the ends that have every nightly wheel, in order."""
    names = stack.members(inputs)
    if inputs.flavor.libtpu != "matching":
        names = [name for name in names if name != "libtpu"]
    days = set.intersection(*(set(nightly.by_date(_source(inputs, name), name)) for name in names))
    return sorted(day for day in days if low < day < high)


def _source(inputs: Inputs, name: str) -> sources.Source:
    offered = sources.for_flavor(inputs.project, inputs.flavor, inputs.interpreter)
    return offered[sources.nightly_source_kind(name)]
