"""Apply the rules of each linkage mode to one binary's facts."""

import fnmatch
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from accelci.cudart import names
from accelci.cudart.dependencies import Closure
from accelci.cudart.facts import Facts

_NEEDED_FIXES = {
    "dynamic": "Drop -lcudart or CUDA::cudart and load the runtime with dlopen. If linking to "
    "libcudart.so is what you mean by dynamic, as in CMake, the mode is `shared`.",
    "static": "Link -lcudart_static or CUDA::cudart_static; in CMake a linked CUDA::cudart beats "
    "CUDA_RUNTIME_LIBRARY.",
}
_UNRESOLVED_FIXES = {
    "dynamic": "Call these through pointers from dlsym, or use the driver API. __cuda* names come "
    "from kernels compiled into the file; load those as PTX or a fatbin.",
    "static": "Link -lcudart_static (nvcc --cudart=static).",
    "shared": "Link -lcudart (nvcc --cudart=shared), after the objects that use it.",
}
_EMBEDDED_FIXES = {
    "dynamic": "Build with nvcc --cudart=none or CUDA_RUNTIME_LIBRARY=None; static is the default.",
    "shared": "Build with nvcc --cudart=shared or CUDA_RUNTIME_LIBRARY=Shared, and link no "
    "CUDA::cudart_static.",
}
_MAX_LISTED_SYMBOLS = 12


@dataclass(frozen=True)
class Rules:
    mode: str | None = None
    cuda_major: int | None = None
    allowed_symbols: tuple[str, ...] = ()
    strict: bool = False

    def disallowed(self, symbols: Collection[str]) -> list[str]:
        allowed = self.allowed_symbols
        return sorted(s for s in symbols if not any(fnmatch.fnmatchcase(s, p) for p in allowed))


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: str  # "fail", "unknown" or "warning".
    message: str
    fix: str = ""
    symbols: tuple[str, ...] = ()
    chain: tuple[str, ...] = ()


@dataclass(frozen=True)
class Judgement:
    path: str
    linkage: str
    verdict: str
    findings: tuple[Finding, ...]


def judge(path: str, facts: Facts, closure: Closure, rules: Rules) -> Judgement:
    kind = linkage(path, facts, closure)
    findings = [*_version_findings(facts, closure, kind, rules)]
    if kind != "runtime":
        findings += _mode_findings(facts, closure, rules)
        findings += _missing_symbols(facts, closure, rules)
        findings += _advisory_findings(facts, closure, kind, rules)
    if facts.damage:
        fix = "Rebuild or fetch it again, or leave it out with --exclude."
        findings.append(Finding("unreadable", "unknown", f"Cannot be judged: {facts.damage}.", fix))
    severities = {finding.severity for finding in findings}
    verdict = next((worst for worst in ("fail", "unknown") if worst in severities), "pass")
    return Judgement(path, kind, verdict, tuple(findings))


def linkage(path: str, facts: Facts, closure: Closure) -> str:
    is_static_runtime = path.endswith("libcudart_static.a") and facts.embeds_runtime
    if names.is_runtime(facts.soname or "") or is_static_runtime:
        return "runtime"
    if _needs_directly(closure):
        return "shared"
    if facts.embeds_runtime:
        return "static"
    if facts.calls - closure.provided:
        return "unresolved"
    if facts.damage:
        return "unknown"
    return "dlopen" if facts.imports_dlopen and (facts.dlopen_names or facts.has_stub) else "none"


def _needs_directly(closure: Closure) -> bool:
    return any(len(chain) == 1 for chain in closure.runtimes)


def listed(items: list[str], limit: int = _MAX_LISTED_SYMBOLS) -> str:
    more = len(items) - limit
    return ", ".join(items[:limit]) + (f" and {more} more" if more > 0 else "")


def _mode_findings(facts: Facts, closure: Closure, rules: Rules) -> Iterator[Finding]:
    mode = rules.mode or ""
    if mode in _NEEDED_FIXES:
        for chain in closure.runtimes:
            message = f"Needs the runtime at load time (DT_NEEDED): {' -> '.join(chain)}."
            first = f"Rebuild {chain[-2]}, or do without it. " if len(chain) > 1 else ""
            yield Finding("needed", "fail", message, first + _NEEDED_FIXES[mode], chain=chain)
    calls = rules.disallowed(facts.calls - closure.provided)
    if calls and not (_needs_directly(closure) and mode in ("", "shared")):
        fix = _UNRESOLVED_FIXES.get(mode, "")
        if not facts.is_linked and mode in ("static", "shared"):
            fix = "Check the library that it is linked into, and leave this out with --exclude."
        message = f"Leaves runtime symbols undefined: {listed(calls)}."
        yield Finding("unresolved", "fail" if mode else "warning", message, fix, tuple(calls))
    if facts.embeds_runtime and mode in _EMBEDDED_FIXES:
        yield Finding("embedded", "fail", "Has a static runtime inside.", _EMBEDDED_FIXES[mode])
    if stale := facts.versioned - set(facts.needed):
        message = f"Its version records name {', '.join(sorted(stale))}, but DT_NEEDED does not."
        fix = "The loader refuses that. Relink it, or repair the wheel with a newer patchelf."
        yield Finding("version-record", "fail" if mode else "warning", message, fix)


def _missing_symbols(facts: Facts, closure: Closure, rules: Rules) -> Iterator[Finding]:
    if not closure.given_runtimes:
        return
    offered = closure.provided.union(*closure.given_runtimes.values())
    if lacking := rules.disallowed(facts.calls - facts.optional - offered):
        message = (
            f"Cannot load with {', '.join(closure.given_runtimes)}, which lacks {listed(lacking)}."
        )
        fix = "Look those up with dlsym, build with the older toolkit, or require a newer runtime."
        yield Finding("missing-symbol", "fail", message, fix, tuple(lacking))


def _version_findings(facts: Facts, closure: Closure, kind: str, rules: Rules) -> Iterator[Finding]:
    if rules.cuda_major is None:
        return
    libraries = {chain[-1] for chain in closure.runtimes}
    if kind == "runtime":
        libraries.add(facts.soname or "")
    # A loader may try several names in turn, so any one of them will do.
    elif kind == "dlopen" and rules.cuda_major not in map(names.runtime_major, facts.dlopen_names):
        libraries |= facts.dlopen_names
    majors = {library: names.runtime_major(library) for library in sorted(libraries)}
    for library, major in majors.items():
        if major not in (None, rules.cuda_major):
            message = f"Uses {library}, which is CUDA {major} and not CUDA {rules.cuda_major}."
            yield Finding("cuda-major", "fail", message, "Build it with the expected toolkit.")
    shows_version = any(map(names.runtime_major, libraries | facts.dlopen_names))
    if kind in ("static", "shared", "dlopen") and not shows_version:
        message = "Does not show which CUDA version it uses."
        yield Finding("cuda-major", "unknown" if rules.strict else "warning", message)


def _advisory_findings(
    facts: Facts, closure: Closure, kind: str, rules: Rules
) -> Iterator[Finding]:
    for chain in closure.missing:
        message = f"Cannot find or read a dependency: {' -> '.join(chain)}."
        fix = "Add its folder with --library-path or LD_LIBRARY_PATH."
        severity = "unknown" if rules.strict else "warning"
        yield Finding("missing-dependency", severity, message, fix, chain=chain)
    for chain in closure.out_of_reach:
        message = f"The loader does not look where this library is: {' -> '.join(chain)}."
        fix = "Link with -Wl,-rpath,'$ORIGIN/FOLDER'. Outside a wheel, --library-path does too."
        # A build tree often has no RPATH to its own libraries yet.
        leads_to_it = any(runtime[: len(chain)] == chain for runtime in closure.runtimes)
        is_runtime = leads_to_it or names.is_runtime(chain[-1])
        severity = "fail" if rules.strict and is_runtime else "warning"
        yield Finding("out-of-reach", severity, message, fix, chain=chain)
    if lookalikes := rules.disallowed(facts.lookalikes - closure.provided):
        message = (
            f"Named like the runtime's symbols, but in no known runtime: {listed(lookalikes)}."
        )
        fix = "If they are your own, --allow-symbol silences this."
        yield Finding("lookalike", "warning", message, fix, tuple(lookalikes))
    if kind == "dlopen" and facts.dlopen_names == {"libcudart.so"}:
        message = "Loads plain libcudart.so, a link that only development installs have."
        yield Finding("unversioned-dlopen", "warning", message, "Load libcudart.so.<major>.")
