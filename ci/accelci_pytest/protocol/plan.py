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
TOO_OLD_FILE = "too-old"  # Left by a step whose Python or pytest is too old for the plugin.
# The exit code if failed tests are the only problem. pytest's own 1 has many causes.
ONLY_TESTS_FAILED = 86
# The large inputs have files of their own, so that only a process that needs one reads it.
TIMINGS_FILE = "timings.json"
SHARD_TIMINGS_FILE = "shard-timings.json"
TPU_TYPES_FILE = "tpu-types.json"
HANDOVER_FILE = "handover.json"
UNCHANGED_FILE = "unchanged.json"
# In a log, these lines enclose the reports of other plugins, such as a table of coverage.
REPORTS_START, REPORTS_END = "accelci: reports start", "accelci: reports end"
RAISED_BY_DEPENDENCY = "A dependency raised it as it was imported, at"  # A file and line follow.


@dataclass(frozen=True)
class Handover:
    """The tests that phase one leaves to phase two."""

    marked: Sequence[str] = ()  # Phase one found the marker on them.
    deferred: Sequence[str] = ()  # They may have skipped or failed for want of devices.
    # All that phase one collected. If given, any other test exists only with more devices.
    seen: Sequence[str] | None = None


@dataclass
class Timings:
    """Durations in seconds, as hints for scheduling and sharding."""

    tests: dict[str, float] = field(default_factory=dict)
    modules: dict[str, float] = field(default_factory=dict)  # Set-up, paid once by each worker.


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
    """The libtpu of the test venv."""

    libtpu_version: str
    build: str  # A digest of the builds of libtpu and jaxlib, for cache keys.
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
    """Which TPU to simulate, and how closely."""

    tpu: TpuTarget
    compile_check: bool
    exempt: Sequence[str]  # Globs for the ids of tests that the compile check skips.
    identity: bool  # The devices report the TPU's platform and kind.
    precision: bool  # Products are rounded as on the TPU.
    compile_only: bool
    cpu_time_limit: float  # The CPU may spend this long on one program, or on one test's kernels.
    host_memory: int  # One worker's programs may take this many bytes of this machine's memory.
    keeps_cost: bool
    hosts: int = 1  # How many processes each test of phase two runs in.
    # If several processes share the TPU, each has a box of chips with these sides.
    chips_of_process: Sequence[int] | None = None


@dataclass(frozen=True)
class PluginPlan:
    """What the plugin is to do in one phase."""

    folder: str  # For the files that accelci and the plugin exchange.
    backend: str
    devices: int | None  # Each worker must see this many, if that is known.
    test_timeout: float
    compiler: CompilerPlan | None  # None at the lowering level.
    simulation: SimulationPlan | None

    # The ranks of a cluster's step have no phases and no workers, and keep these defaults.
    phase: PhaseName = PhaseName.MULTI
    marker: str = ""
    multi_device_tests: Sequence[str] = ()  # Tests whose ids match these globs count as marked.
    shard: Sequence[int] | None = None  # The shard's number, from 1, and the count of shards.
    only: Sequence[str] | None = None  # If given, just these tests run, in this order.
    lanes: Sequence[Mapping[str, str]] = ()  # Each worker gets one of these environments.
    device_variables: Sequence[str] = ()  # The variables that choose a worker's devices.
    may_defer: bool = False  # Phase two is still to come, and has more devices.
    defers_failures: bool = False  # Also defer a test that asked about devices and failed.
    origins: Mapping[str, str] = field(default_factory=dict)  # Where each module must come from.
    in_process: bool = True  # The tests run without xdist workers, as they do for --pdb.
    xla_cache: str | None = None
    estimator: EstimatorPlan | None = None  # Given if the lowering level is to keep cost figures.
    fingerprints: FingerprintPlan | None = None
    marks_reports: bool = False  # Print REPORTS_START and REPORTS_END.
    # For each lane, the device nodes that only one process at a time can have open.
    chip_nodes: Sequence[Sequence[str]] = ()

    pytest_command: Sequence[str] = ()  # How host 0 of a simulated slice starts the other hosts.

    # The test files at or below these real paths each get a fresh process.
    fresh_paths: Sequence[str] = ()
    # A fresh process gets its file, one of the phase's lanes, and a `folder` within the phase's.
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
    def run_has_several_hosts(self) -> bool:
        """Tell whether the run's phase two has several hosts, whichever phase this plan is for."""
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
        """Return the tests that may be left out, since their fingerprints are unchanged."""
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
        # Readable by all, since a container's user may write it and another user fetch it.
        # The folder keeps it private.
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        return os.open(self.in_phase_folder(EVENTS_FILE), flags, 0o644)


def write_json(path: Path, value: object) -> None:
    """Write the plan, or one of its large inputs."""
    path.write_text(json.dumps(value, default=vars), encoding="utf-8")


def _read_json(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))
