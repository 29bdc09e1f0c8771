"""Turn uv's error output into accelci's errors, with remedies that work under accelci."""

import re
from collections.abc import Sequence

from accelci import config
from accelci.errors import AccelciError, LibtpuMissing, Unavailable, UsageError

REFUSING_STATUSES = (403, 404, 410, 451)
DEFAULT_JAX_FLOOR = "0.4.35"  # The first whose `tpu` extra takes libtpu from the index.
_REFUSED_LIBTPU = re.compile(
    rf"status client error \(({'|'.join(map(str, REFUSING_STATUSES))})[^)]*\) for url \(\S*/libtpu"
)
_INDEX_TROUBLE = re.compile(r"Failed to (fetch|download)|An index URL|status (client|server) error")
_BAD_INPUT = re.compile(
    r"No solution found|Couldn't parse|Failed to (parse|build)|Unexpected|dependency group"
    r"|File not found|Hash mismatch|Distribution not found|conflicting URLs|Unsupported"
)
_HINT = re.compile(r"\s*^ *(?:hint|help): (?:.+\n?)+", re.M)
# Hints that would not help: accelci passes uv no flags of the user's, and only some settings.
_IGNORED_REMEDY = re.compile(r"`--|`uv |tool\.uv|UV_[A-Z]|uv\.toml")
_REMEDIES = {
    r"--index-strategy": (
        "A package was found on one index, and others were not searched. If you trust them all, "
        'set index-strategy = "unsafe-best-match".'
    ),
    r"--prerelease": (
        "A pre-release may fit. To allow one, ask for it by version in the `dependencies` setting, "
        'as in "name>=1.0rc1".'
    ),
    r"Hash mismatch": (
        "If the project's indexes have changed, make the lock anew. If a dependency from git takes "
        "that package from an index of its own, give the project the same source."
    ),
    r"--native-tls|--system-certs": "To trust the system's certificates, set UV_SYSTEM_CERTS=1.",
    r"extra-build-dependencies|--no-build-isolation": (
        "A package lacks one of its own build requirements. Add it to uv's "
        "extra-build-dependencies, or build a wheel and put that in a flavor's `wheels` folder."
    ),
    rf"\bjax(lib)?>={re.escape(DEFAULT_JAX_FLOOR)}\b": (
        f"accelci looks at no JAX before {DEFAULT_JAX_FLOOR} unless the project asks for one, as "
        f'with dependencies = ["jax<{DEFAULT_JAX_FLOOR}"].'
    ),
    r"Python (version|ABI|implementation)|(requires|depends\s+on)\s+Python": (
        "Another Python may fit. Choose it with the `python` setting, or nox's --force-python."
    ),
}


def has_no_solution(error: AccelciError) -> bool:
    """Tell whether uv failed because no versions satisfy the requirements."""
    return "No solution found" in str(error)


def is_outdated_lock(stderr: str) -> bool:
    """Tell whether the indexes were reachable but lack the lock's versions."""
    return "No solution found" in stderr and not _INDEX_TROUBLE.search(stderr)


def explain(
    goal: str, stderr: str, settings: config.Settings | None = None, applied: Sequence[str] = ()
) -> AccelciError:
    """Return the error for a failed uv command, with remedies.

    `applied` names the project's uv settings that limit the choice of packages.
    """
    said = _HINT.sub(lambda hint: "\n" if _IGNORED_REMEDY.search(hint[0]) else hint[0], stderr)
    flat = " ".join(stderr.split())
    if refused := _REFUSED_LIBTPU.search(flat):
        return LibtpuMissing(f"the index answers {refused[1]} to its download")
    remedies = [remedy for sign, remedy in _REMEDIES.items() if re.search(sign, flat)]
    if settings and settings.uv_lock and "No solution found" in stderr:
        remedies.append("Versions come from uv.lock. Update that, or set uv-lock = false.")
    if applied and re.search("No solution found|Failed to parse", stderr):
        remedies.append(
            f"These uv settings of the project apply: {', '.join(applied)}. To test without one, "
            "name it in ignore-uv-settings."
        )
    message = "\n".join([f"Cannot {goal}. uv says:", said.strip(), *remedies])
    if _INDEX_TROUBLE.search(stderr):
        return Unavailable(f"{message}\nCheck the index and its credentials, or set ACCELCI_INDEX.")
    if "missing an upload date" in stderr:
        return Unavailable(f"{message}\nSet ACCELCI_INDEX to an index that gives upload times.")
    if _BAD_INPUT.search(stderr) and "os error" not in stderr:
        return UsageError(message)
    return Unavailable(message)
