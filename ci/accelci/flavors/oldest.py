"""Find the oldest supported libtpu: the highest that was out some weeks before jaxlib."""

import datetime

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelci import log
from accelci.errors import Unavailable, UsageError
from accelci.flavors import sources
from accelci.flavors.inputs import Inputs
from accelci.flavors.package import Metadata

_REMEDY = "Set oldest-libtpu-version (ACCELCI_OLDEST_LIBTPU_VERSION) to choose one yourself."


def not_newer_than(pin: SpecifierSet) -> SpecifierSet:
    """Return the pin without its lower end: `==0.0.44.*` becomes `<0.0.45`."""
    limits = []
    for part in pin:
        if part.operator in ("<", "<="):
            limits.append(str(part))
        elif part.operator == "==" and not part.version.endswith(".*"):
            limits.append(f"<={Version(part.version).public}")
        elif part.operator in ("==", "~="):
            *line, last = map(int, part.version.split(".")[:-1])
            limits.append("<" + ".".join(map(str, (*line, last + 1))))
    return SpecifierSet(",".join(limits))


def pin_in(metadata: Metadata, inputs: Inputs) -> SpecifierSet:
    needs = metadata.requirements(inputs.interpreter, ["tpu"])
    return SpecifierSet(",".join(str(need.specifier) for need in needs if need.name == "libtpu"))


def choose(inputs: Inputs, jaxlib: Version, pin: SpecifierSet) -> Version:
    weeks = inputs.project.settings.oldest_libtpu_weeks
    try:
        built = sources.nightly_date(jaxlib) or inputs.uv.release_date("jaxlib", jaxlib)
        if built is None:
            raise Unavailable(f"The index gives no upload time for jaxlib {jaxlib}. {_REMEDY}")
        cutoff = built - datetime.timedelta(weeks=min(weeks, 5200))
        # Old lines get late patch releases, so this is the highest version and not the last upload.
        goal = f"find a libtpu that was out on {cutoff}"
        version = inputs.uv.pick(f"libtpu{not_newer_than(pin)}", as_of=cutoff, goal=goal)
    except UsageError as error:
        raise Unavailable(f"{error}\n{_REMEDY}") from None
    log.info(f"libtpu {version} was the highest on {cutoff}, {weeks} weeks before jaxlib {jaxlib}.")
    return version
