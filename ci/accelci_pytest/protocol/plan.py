"""What accelci tells each pytest process that it starts."""

import contextlib
import functools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import write  # A test may replace `os.write`.
from pathlib import Path
from typing import Any

from accelci_pytest.protocol.events import Event, line_of
from accelci_pytest.protocol.names import PhaseName

XDIST_VERSIONS = ">=3.6,<4"  # The scheduler and the watchdog use internals of these.
PLAN_FILE = "plan.json"
EVENTS_FILE = "events.jsonl"
# A process that cannot write an event removes this empty file, which works on a full disk too.
NONE_LOST_FILE = "no-event-lost"
TOO_OLD_FILE = "too-old"  # A step's pytest leaves it if it cannot give events.
# pytest exits with 1 for many reasons. Under accelci it exits so if failed tests are the only one.
ONLY_TESTS_FAILED = 86
# The large inputs have files of their own, so that only a process that needs one reads it.
TIMINGS_FILE = "timings.json"
SHARD_TIMINGS_FILE = "shard-timings.json"
TPU_TYPES_FILE = "tpu-types.json"
HANDOVER_FILE = "handover.json"
UNCHANGED_FILE = "unchanged.json"
# In a log, these lines enclose the reports of other plugins, such as a table of coverage.
REPORTS_START, REPORTS_END = "accelci: reports start", "accelci: reports end"


@dataclass(frozen=True)
class Handover:
    """The tests that phase one leaves to phase two."""

    marked: Sequence[str] = ()  # Phase one found the marker on them.
    deferred: Sequence[str] = ()  # They may have skipped or failed for want of devices.
    # Phase one collected these. If they are given, any other test exists only with more devices.
    seen: Sequence[str] | None = None


@dataclass
class Timings:
    """These durations, in seconds, are hints for the order of the tests."""

    tests: dict[str, float] = field(default_factory=dict)
    modules: dict[str, float] = field(default_factory=dict)  # A worker pays this to enter one.


@dataclass(frozen=True)
class TpuTarget:
    """A TPU type as the catalog describes it."""

    name: str
    spellings: Sequence[str]  # Its names, in lower case.
    generation: str
    device_kind: str
    sides: Sequence[int]  # The number of chips along x, y and z.
    devices: int
    cores_per_device: int
    hbm: int  # The bytes that a program may use on each device.
    # The bytes that a kernel has on each core.
    vmem: int
    default_vmem_limit: int
    smem: int
    matrix_unit_takes_vectors: bool
    # The arguments that make libtpu describe it.
    topology: str
    chip_config: str | None
    host_bounds: Sequence[int] | None


@dataclass(frozen=True)
class CompilerPlan:
    """This part of the plan describes the libtpu of the test venv."""

    libtpu: str  # This is its version.
    build: str  # This digest tells builds of libtpu and jaxlib apart, for cache keys.
    cache: str


@dataclass(frozen=True)
class EstimatorPlan:
    """The folders for the cost figures that jaxlib alone can give."""

    cache: str  # Only for this build of jaxlib.
    backlog: str


@dataclass(frozen=True)
class FingerprintPlan:
    """Where the project's files are, as real paths."""

    root: str
    installed_code: Sequence[str]  # Its modules and packages in site-packages.


@dataclass(frozen=True)
class SimulationPlan:
    """This part of the plan says which TPU the CPU stands for, and how closely."""

    tpu: TpuTarget
    compile_check: bool
    exempt: Sequence[str]  # The check leaves alone the tests whose ids match these globs.
    identity: bool  # The devices answer as the TPU's do.
    precision: bool  # Products are rounded as on the TPU.
    compile_only: bool
    cpu_time_limit: float  # The CPU may spend this long on one program, or on one test's kernels.
    host_memory: int  # One worker's programs may take this many bytes of this machine's memory.
    keeps_cost: bool
    hosts: int = 1  # The processes that each test of phase two runs in.
    # If several processes share the TPU, each has a box of chips with these sides.
    chips_of_process: Sequence[int] | None = None


@dataclass(frozen=True)
class PluginPlan:
    """The plan tells the plugin what to do in one phase."""

    folder: str  # The files that the two sides exchange are here.
    backend: str
    devices: int | None  # Each worker must see this many, if that is known.
    test_timeout: float
    compiler: CompilerPlan | None  # None at the lowering level.
    simulation: SimulationPlan | None

    # The ranks of a cluster's step have no phases and no workers, and leave the rest as it is.
    phase: PhaseName = PhaseName.MULTI
    marker: str = ""
    multi_device_tests: Sequence[str] = ()  # Tests whose ids match these globs count as marked.
    shard: Sequence[int] | None = None  # This has the shard's number, and then the count of shards.
    only: Sequence[str] | None = None  # If this is given, just these tests run, in this order.
    lanes: Sequence[Mapping[str, str]] = ()  # Each worker gets one of these environments.
    device_variables: Sequence[str] = ()  # These tell a worker of either phase its devices.
    may_defer: bool = False  # Phase two is still to come, and has more devices.
    defers_failures: bool = False  # A test that asked about devices and failed is left to it too.
    origins: Mapping[str, str] = field(default_factory=dict)  # Each module must be in its folder.
    in_process: bool = True  # The tests run without xdist workers, as they do for --pdb.
    xla_cache: str | None = None
    estimator: EstimatorPlan | None = None  # Given if the lowering level is to keep cost figures.
    fingerprints: FingerprintPlan | None = None
    marks_reports: bool = False
    # For each lane, the device nodes that only one process at a time can have open.
    chip_nodes: Sequence[Sequence[str]] = ()

    pytest_command: Sequence[str] = ()  # Host 0 of a simulated slice starts the others with it.

    # The test files at or below these real paths each get a fresh process.
    fresh_paths: Sequence[str] = ()
    # Such a process has that file, one of the phase's lanes, and a folder within the phase's.
    fresh_file: str | None = None
    first_lane: int = 0
    phase_folder: str | None = None

    @classmethod
    def read(cls, path: Path) -> "PluginPlan":
        data = _read_json(path)
        data["phase"] = PhaseName(data["phase"])
        if compiler := data["compiler"]:
            data["compiler"] = CompilerPlan(**compiler)
        if estimator := data["estimator"]:
            data["estimator"] = EstimatorPlan(**estimator)
        if fingerprints := data["fingerprints"]:
            data["fingerprints"] = FingerprintPlan(**fingerprints)
        if simulation := data["simulation"]:
            simulation["tpu"] = TpuTarget(**simulation["tpu"])
            data["simulation"] = SimulationPlan(**simulation)
        return cls(**data)

    @property
    def has_several_hosts(self) -> bool:
        """Tell whether the run has them, which is in its phase two."""
        return bool(self.simulation and self.simulation.hosts > 1)

    @property
    def hosts(self) -> int:
        """Return how many processes each test of this phase runs in."""
        return self.simulation.hosts if self.simulation and self.phase is PhaseName.MULTI else 1

    def timings(self, name: str) -> Timings:
        return Timings(**_read_json(Path(self.folder, name)))

    def tpu_types(self) -> list[TpuTarget]:
        return [TpuTarget(**tpu) for tpu in _read_json(Path(self.folder, TPU_TYPES_FILE))]

    def handover(self) -> Handover:
        return Handover(**_read_json(Path(self.folder, HANDOVER_FILE)))

    def unchanged_tests(self) -> set[str]:
        """Return the tests that have no need to run."""
        path = Path(self.folder, UNCHANGED_FILE)
        return set(_read_json(path) if path.exists() else ())

    def in_phase_folder(self, name: str) -> Path:
        """Return a file that all processes of the phase share."""
        return Path(self.phase_folder or self.folder, name)

    def worker_title(self, worker: str) -> str:
        return f"{worker} of {self.fresh_file}" if self.fresh_file else worker

    def subprocess_question_file(self) -> Path:
        """Return the file that a worker's subprocess leaves when it starts JAX."""
        return Path(self.folder, f"asked-{os.environ.get('PYTEST_XDIST_WORKER', '')}")

    def emit(self, event: Event) -> None:
        """Append one line, so that what has happened survives any process being killed."""
        line = line_of(event)
        with contextlib.suppress(OSError):
            if write(self._events, line) == len(line):
                return
        self.in_phase_folder(NONE_LOST_FILE).unlink(missing_ok=True)

    @functools.cached_property
    def _events(self) -> int:
        # The folder is private. On a host, another user than a container's may fetch the file.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        return os.open(self.in_phase_folder(EVENTS_FILE), flags, 0o644)


def write_json(path: Path, value: object) -> None:
    """Write the plan, or one of its large inputs."""
    path.write_text(json.dumps(value, default=vars), encoding="utf-8")


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
