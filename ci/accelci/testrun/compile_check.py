"""This module is accelci's side of the compile check: it names the TPUs, and counts programs."""

from collections import Counter
from collections.abc import Iterable

from accelci.errors import Unavailable
from accelci.hardware import catalog
from accelci.records.model import CompileCheckResult, Record
from accelci_pytest.protocol import CheckSwitchedOff, Event, ProgramJudged, ProgramStatus, TpuTarget

# If workers report different things of one program, the status that comes last here stands.
_PRECEDENCE = (ProgramStatus.NOT_CHECKED, ProgramStatus.COMPILED, ProgramStatus.REJECTED)


def every_target() -> list[TpuTarget]:
    return [
        target_of(catalog.TpuType(generation, topology))
        for generation in catalog.GENERATIONS.values()
        for topology in catalog.topologies(generation)
    ]


def target_of(tpu: catalog.TpuType) -> TpuTarget:
    generation, shape = tpu.generation, catalog.topology_name(tpu.topology)
    prefixes, sizes = {generation.name, generation.cloud_name}, {tpu.name.partition("-")[2], shape}
    is_megacore = generation.devices_per_chip < generation.cores_per_chip
    is_odd_host = tpu.chips == 1 or tpu.topology == (2, 4)  # libtpu assumes hosts of 2x2 chips.
    return TpuTarget(
        name=tpu.name,
        spellings=sorted(f"{prefix}-{size}" for prefix in prefixes for size in sizes),
        topology=f"{generation.libtpu_name}:{shape}",
        chip_config="megacore" if is_megacore else None,
        host_bounds=[*tpu.topology, 1][:3] if is_odd_host else None,
        devices=tpu.devices,
        hbm=int(generation.hbm_gib * 2**30),
    )


def count(check: CompileCheckResult, events: Iterable[Event]) -> None:
    """Count each distinct program once, whichever workers and phases ran it."""
    programs: dict[str, ProgramJudged] = {}
    for event in events:
        if isinstance(event, CheckSwitchedOff):
            check.off = event.reason
        elif isinstance(event, ProgramJudged):
            programs[event.key] = max(programs.get(event.key, event), event, key=_precedence)
    reasons = {
        status: Counter(program.reason for program in programs.values() if program.status is status)
        for status in ProgramStatus
    }
    check.compiled = reasons[ProgramStatus.COMPILED].total()
    check.rejected = reasons[ProgramStatus.REJECTED].total()
    check.not_checked = reasons[ProgramStatus.NOT_CHECKED].total()
    check.from_cache = sum(program.from_cache for program in programs.values())
    check.rejected_reasons = dict(reasons[ProgramStatus.REJECTED])
    check.not_checked_reasons = dict(reasons[ProgramStatus.NOT_CHECKED])
    check.compiler_failure = next((p.reason for p in programs.values() if p.compiler_failed), None)


def _precedence(program: ProgramJudged) -> tuple[int, bool]:
    return _PRECEDENCE.index(program.status), not program.from_cache


def require(record: Record) -> None:
    check = record.compile_check or CompileCheckResult()
    if reason := check.off or check.compiler_failure:
        raise Unavailable(f"require-compile-check is set, but the check did not run: {reason}")
