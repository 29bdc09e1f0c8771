"""The orchestrator's side of the compile check: what the plugin needs, and the counts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from accelci.errors import Unavailable
from accelci.hardware import catalog
from accelci.record import CompileCheck, Record

_RANK = ("not checked", "compiled", "rejected")


def tpu_types(simulated: str | None) -> dict[str, Any]:
    """Each type's name, with the arguments that make libtpu describe it."""
    types = {simulated: catalog.parse(simulated, "--simulate")} if simulated else {}
    for generation in catalog.GENERATIONS.values():
        for chips, topology in catalog.usual_topologies(generation).items():
            for prefix in (generation.name, generation.cloud_name):
                name = f"{prefix}-{chips * generation.cores_per_chip}"
                types[name] = catalog.TpuType(generation, topology)
    return {name: _for_libtpu(kind) for name, kind in types.items()}


def _for_libtpu(kind: catalog.TpuType) -> dict[str, Any]:
    generation = kind.generation
    shape = catalog.topology_name(kind.topology)
    topology: dict[str, Any] = {"topology": f"{generation.libtpu_name}:{shape}"}
    if generation.devices_per_chip < generation.cores_per_chip:
        topology["chip_config_name"] = "megacore"
    if kind.chips == 1 or kind.topology == (2, 4):  # libtpu assumes hosts of 2x2 chips.
        topology["chips_per_host_bounds"] = [*kind.topology, 1][:3]
    return {"topology": topology, "devices": kind.devices, "hbm": int(generation.hbm_gib * 2**30)}


def count(check: CompileCheck, events: Iterable[Mapping[str, Any]]) -> None:
    """Each distinct program once, whichever workers and phases ran it."""
    programs: dict[str, Mapping[str, Any]] = {}
    for event in events:
        if event["event"] == "check off":
            check.off = event["reason"]
        elif event["event"] == "program" and _rank(event) > _rank(programs.get(event["key"])):
            programs[event["key"]] = event
    by_status = {s: [p for p in programs.values() if p["status"] == s] for s in _RANK}
    check.compiled, check.rejected = len(by_status["compiled"]), len(by_status["rejected"])
    check.not_checked = len(by_status["not checked"])
    check.from_cache = sum(program["stored"] for program in programs.values())
    check.not_checked_reasons = dict(Counter(p["reason"] for p in by_status["not checked"]))
    check.rejected_reasons = dict(Counter(p["reason"] for p in by_status["rejected"]))


def require(record: Record) -> None:
    check = record.compile_check or CompileCheck()
    failures = [r for r in check.not_checked_reasons if r.startswith("libtpu could not take it")]
    if reason := check.off or next(iter(failures), None):
        raise Unavailable(f"require-compile-check is set, but the check did not run: {reason}")


def _rank(event: Mapping[str, Any] | None) -> tuple[int, bool]:
    return (_RANK.index(event["status"]), not event["stored"]) if event else (-1, False)
