"""Build the environment of the test processes."""

import re
from collections.abc import Mapping
from pathlib import Path

from accelci import ci_providers, config, process
from accelci.accelerators.interface import Target
from accelci.variables import layered

# `import libtpu` exports TPU_LIBRARY_PATH, which would make the tests load the parent's libtpu.
# MEGASCALE's variables would make each worker wait for other slices.
_NOT_INHERITED = re.compile(
    r"TPU_LIBRARY_PATH|TPU_VISIBLE_DEVICE(S|_PATHS)|NOX_(SCRIPT_MODE|ENABLE_STALENESS_CHECK)"
    r"|PYTHONHOME|VIRTUAL_ENV|PYTEST_XDIST_(WORKER\w*|TESTRUNUID)|PYTEST_CURRENT_TEST"
    r"|MEGASCALE_\w+"
)


def for_tests(
    settings: config.Settings,
    flavor: config.Flavor | None,
    target: Target,
    python: Path,
    inherited: Mapping[str, str],
) -> dict[str, str]:
    defaults = {"JAX_SKIP_SLOW_TESTS": "true", **target.defaults}
    if (provider := ci_providers.current(inherited)) and provider.shows_colour:
        defaults["PY_COLORS"] = "1"
    own = {"PATH": process.path_with(python.parent, inherited)}
    if (python.parents[1] / "pyvenv.cfg").exists():
        own["VIRTUAL_ENV"] = str(python.parents[1])
    if flavor and inherited.get("PYTHONDONTWRITEBYTECODE"):
        # uv installs no bytecode, so every worker would compile JAX anew. Cache it in the venv,
        # which keeps the source tree clean.
        own["PYTHONDONTWRITEBYTECODE"] = ""
        own["PYTHONPYCACHEPREFIX"] = str(python.parents[1] / "bytecode")
    flavor = flavor or config.Flavor()
    if settings.enable_x64 is not None:
        own["JAX_ENABLE_X64"] = str(int(settings.enable_x64))
    kept = {name: value for name, value in inherited.items() if not _NOT_INHERITED.fullmatch(name)}
    env = layered(defaults, kept, own, flavor.own_env, settings.env, flavor.env, target.fixed)
    # jaxlib takes any other value, even an empty one, as a demand for identical API versions.
    if env.get("ENABLE_PJRT_COMPATIBILITY", "").lower() not in ("true", "1"):
        env.pop("ENABLE_PJRT_COMPATIBILITY", None)
    return env
