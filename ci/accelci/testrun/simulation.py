"""accelci's side of the simulation: plan it, and count what it found."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence

from accelci import ci_providers, config
from accelci.accelerators.interface import Hardware
from accelci.errors import UsageError
from accelci.hardware import catalog
from accelci.hardware.machine import Machine
from accelci.records.model import CompileCheckResult, Record, SimulationResult
from accelci.testrun import libtpu
from accelci.testrun.options import RunOptions
from accelci_pytest.protocol import (
    Event,
    Feature,
    FeatureSwitchedOff,
    LevelName,
    ProgramJudged,
    ProgramStatus,
    SimulationPlan,
    SubprocessRan,
    TpuTarget,
)

AS_ASKED = "as asked"
_ONLY_LISTS = "since pytest only lists"
_MEMORY_SHARE = 0.6  # The workers' programs may take this much of the machine's memory together.
# If workers report different statuses for one program, the one that comes last here wins.
_PRECEDENCE = (
    ProgramStatus.NOT_CHECKED,
    ProgramStatus.LOWERED,
    ProgramStatus.COMPILED,
    ProgramStatus.REJECTED,
)


def plan(
    project: config.Project,
    hardware: Hardware,
    processes: int,
    options: RunOptions,
    timeout: float,
    only_lists: bool = False,
) -> SimulationPlan | None:
    settings = project.settings
    compile_check = settings.compile_check and options.compile_check
    if options.compile_only and not hardware.simulated:
        raise UsageError(
            "--compile-only is for a simulated TPU. Add --simulate TYPE to `test.tpu`."
        )
    if not hardware.simulated:
        return None
    compile_only = options.compile_only or settings.compile_only
    if compile_only and not compile_check:
        raise UsageError("--compile-only needs the compile check. Turn that on, or leave it out.")
    return SimulationPlan(
        tpu=target_of(catalog.parse(hardware.type, "--simulate")),
        compile_check=compile_check and not only_lists,
        exempt=settings.compile_check_exempt,
        identity=settings.tpu_identity,
        precision=settings.tpu_precision,
        compile_only=compile_only and not only_lists,
        keeps_cost=settings.cost.keep and compile_check and not only_lists,
        # Leave a test the time to finish with stand-in values before its own deadline.
        cpu_time_limit=min(settings.cpu_time_limit, timeout / 3 if timeout else math.inf),
        host_memory=int(Machine.detect(project.sysroot).memory * _MEMORY_SHARE / processes),
    )


def every_target() -> list[TpuTarget]:
    return [
        target_of(catalog.TpuType(generation, topology))
        for generation in catalog.GENERATIONS.values()
        for topology in catalog.topologies(generation)
    ]


def target_of(tpu: catalog.TpuType) -> TpuTarget:
    generation, shape = tpu.generation, catalog.topology_name(tpu.topology)
    prefixes, sizes = {generation.name, generation.cloud_name}, {tpu.name.partition("-")[2], shape}
    cores = generation.cores_per_chip // generation.devices_per_chip
    sides = [*tpu.topology, 1][:3]
    is_odd_host = tpu.chips == 1 or tpu.topology == (2, 4)  # libtpu assumes hosts of 2x2 chips.
    return TpuTarget(
        name=tpu.name,
        spellings=sorted(f"{prefix}-{size}" for prefix in prefixes for size in sizes),
        generation=generation.name,
        device_kind=generation.device_kind,
        sides=sides,
        devices=tpu.devices,
        cores_per_device=cores,
        hbm=int(generation.hbm_gib * 2**30),
        vmem=generation.core_memory.vmem_mib * 2**20,
        default_vmem_limit=generation.core_memory.default_vmem_limit_mib * 2**20,
        smem=generation.core_memory.smem_kib * 2**10,
        matrix_unit_takes_vectors=generation.matrix_unit_takes_vectors,
        topology=f"{generation.libtpu_name}:{shape}",
        chip_config="megacore" if cores > 1 else None,
        host_bounds=sides if is_odd_host else None,
    )


def initial_result(
    wanted: SimulationPlan | None, absence: libtpu.Absence | None
) -> SimulationResult | None:
    """Return what is known of a simulation before it has run."""
    if wanted is None:
        return None
    return SimulationResult(
        identity_off=None if wanted.identity else AS_ASKED,
        precision_off=None if wanted.precision else AS_ASKED,
        compile_only=wanted.compile_only,
        hosts=wanted.hosts,
        level=LevelName.LOWERING if absence else LevelName.COMPILER,
        without_libtpu=str(absence) if absence else None,
    )


def add_results(
    record: Record,
    wanted: SimulationPlan | None,
    libtpu_version: str | None,
    events: Sequence[Event],
    only_lists: bool = False,
) -> None:
    programs = [event for event in events if isinstance(event, ProgramJudged)]
    if wanted is None or (result := record.simulation) is None:
        if programs:  # The tests have used the `tpu_compiler` fixture.
            record.compile_check = _counted(programs, None, libtpu_version)
        return
    off = {event.feature: event.reason for event in events if isinstance(event, FeatureSwitchedOff)}
    result.identity_off = result.identity_off or off.get(Feature.IDENTITY)
    result.precision_off = result.precision_off or off.get(Feature.PRECISION)
    result.interpreter_off = off.get(Feature.INTERPRETER)
    result.subprocess_users = sorted({e.id for e in events if isinstance(e, SubprocessRan)})
    if not wanted.compile_check:
        off[Feature.COMPILE_CHECK] = _ONLY_LISTS if only_lists else AS_ASKED
    check = _counted(programs, off.get(Feature.COMPILE_CHECK), libtpu_version)
    if reason := off.get(Feature.LIBTPU):
        result.level, result.without_libtpu = LevelName.LOWERING, str(libtpu.unusable(reason))
        failure = f"libtpu cannot be used: {reason}"
        check = dataclasses.replace(check, libtpu=None, compiler_failure=failure)
    record.compile_check = check


def _counted(
    events: Sequence[ProgramJudged], off: str | None, libtpu_version: str | None
) -> CompileCheckResult:
    """Count each distinct program and kernel once, whichever workers and phases ran it."""
    programs: dict[str, ProgramJudged] = {}
    for event in events:
        programs[event.key] = max(programs.get(event.key, event), event, key=_precedence)
    having = {
        status: [p for p in programs.values() if p.status is status] for status in ProgramStatus
    }
    compiled, rejected = having[ProgramStatus.COMPILED], having[ProgramStatus.REJECTED]
    lowered, not_checked = having[ProgramStatus.LOWERED], having[ProgramStatus.NOT_CHECKED]
    kernels = {key: name for program in lowered + compiled for key, name in program.kernels.items()}
    return CompileCheckResult(
        off=off,
        libtpu=libtpu_version,
        compiled=len(compiled),
        lowered=len(lowered),
        rejected=len(rejected),
        not_checked=len(not_checked),
        from_cache=sum(program.from_cache for program in programs.values()),
        rejected_reasons=dict(Counter(program.reason for program in rejected)),
        not_checked_reasons=dict(Counter(program.reason for program in not_checked)),
        compiler_failure=next((p.reason for p in not_checked if p.compiler_failed), None),
        kernels=len(kernels),
        kernel_names=dict(sorted(Counter(kernels.values()).items())),
        warnings=sorted({warning for program in lowered for warning in program.warnings}),
    )


def _precedence(program: ProgramJudged) -> tuple[int, bool]:
    return _PRECEDENCE.index(program.status), not program.from_cache


def breakage(
    project: config.Project, wanted: SimulationPlan | None, record: Record, is_strict: bool = False
) -> str | None:
    """Return an error message if a part of the simulation that the run requires did not work."""
    check, result = record.compile_check, record.simulation
    if not (wanted and check and result):
        return None
    if wanted.compile_only and check.off:
        return f"--compile-only needs the compile check, which did not run: {check.off}"
    reasons = check.off, check.compiler_failure, *result.parts_off.values()
    if not (reason := next((r for r in reasons if r not in (None, AS_ASKED, _ONLY_LISTS)), None)):
        return None
    if is_strict:
        return f"Part of the simulation did not work: {reason}"
    if project.settings.require_compile_check and wanted.compile_check:
        return f"require-compile-check is set, but part of the simulation is off: {reason}"
    is_accepted = (
        "require_compile_check" in project.origins and not project.settings.require_compile_check
    )
    if ci_providers.is_ci() and not is_accepted:
        return (
            f"The simulation broke, which CI does not accept: {reason}\n"
            "To accept it, set require-compile-check = false."
        )
    return None
