"""What the plugin tells accelci while the tests run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from json import dumps  # A test may replace `json.dumps`.
from typing import NamedTuple, get_args

from accelci_pytest.protocol.names import Feature, Outcome, PhaseName, ProgramStatus

# The eager operations that take a function of the user's, and compile again for each new one.
CONTROL_FLOW = ("scan", "while", "cond")


@dataclass(frozen=True)
class ReportDetails:
    """Why a test did not pass, and at which line of the project."""

    message: str
    file: str
    line: int | None
    frames: Sequence[tuple[str, int]]  # The project's lines in the traceback, innermost first.
    keep_whole: bool = False  # The simulation wrote the message, so it must not be truncated.


@dataclass(frozen=True)
class StageEnded:
    """A test's set-up, call, teardown or subtest has ended, or a module failed to be collected."""

    id: str
    outcome: Outcome | None  # None if the stage is reported only for its time.
    start: float
    seconds: float
    setup_seconds: float  # Included in `seconds`.
    worker: str
    lane: int
    details: ReportDetails | None
    is_collection: bool
    skip_reason: str | None


@dataclass(frozen=True)
class Repeated:
    """A rerun plugin has begun another attempt at a test that failed."""

    id: str
    failure: str | None  # Given if the plugin may have kept the failure from being reported.


@dataclass(frozen=True)
class Collected:
    """A process has collected these tests, and each is due to run."""

    tests: Sequence[str]
    fresh_file: str | None  # Set in a fresh process, to the one file that it runs.


@dataclass(frozen=True)
class SessionEnded:
    """A pytest's main process has got to the end of its tests."""

    fresh_file: str | None
    status: int  # The exit code that pytest chose, before any conftest could change it.
    junit_prefix: str | None


@dataclass(frozen=True)
class FilesSetAside:
    """The phase's shared workers have left these files out. Each is to get a fresh process."""

    files: Sequence[str]  # Relative to the folder in which pytest runs.
    max_failures: int  # pytest's --maxfail, where 0 is no limit.
    measures_coverage: bool


@dataclass(frozen=True)
class ShardsSplit:
    """A worker has divided the phase's tests between the shards."""

    fingerprint: str
    total: int


@dataclass(frozen=True)
class PhaseTwoForecast:
    """A worker of phase one says whether phase two may have any work."""

    is_needed: bool
    fresh_file: str | None
    # As in `Handover`. Of the shared workers, only the first gives these lists.
    marked: Sequence[str] = ()
    seen: Sequence[str] | None = None


@dataclass(frozen=True)
class PhaseTwoLeftOut:
    """A worker of phase two has collected these tests, but will not run them."""

    of_other_shards: Sequence[str]
    deselected: Sequence[str]  # By pytest or a plugin, though phase one found them marked.


@dataclass(frozen=True)
class AskedAboutDevices:
    """A test of phase one has skipped or failed, after its worker had asked about devices."""

    id: str
    deferred_failure: str | None  # The test's failure, if pytest was told that it skipped.
    fresh_file: str | None


@dataclass(frozen=True)
class MayHaveRounded:
    """A test has failed in a process that has rounded some product as a TPU does."""

    id: str


@dataclass(frozen=True)
class SharedTeardownFailed:
    """A test's teardown has failed while it ended a fixture that other tests shared."""

    id: str


@dataclass(frozen=True)
class Backend:
    """A worker has found that JAX runs on these devices."""

    platform: str
    kind: str
    devices: int
    version: str


@dataclass(frozen=True)
class SubprocessRan:
    """A test's subprocess has started JAX, or is a Python that could not report it if it did."""

    id: str  # Empty if no test was running, as during collection.


@dataclass(frozen=True)
class FailedHoldingChip:
    """A test has failed while its process had a chip open, so that no other could open it."""

    id: str


@dataclass(frozen=True)
class SuiteProblem:
    """The suite has failed outside any test, as when a conftest does not load."""

    message: str


@dataclass(frozen=True)
class EnvironmentProblem:
    """The environment is not the one that was asked for, so no result of the run counts."""

    message: str


@dataclass(frozen=True)
class FeatureSwitchedOff:
    """A part of the simulation that was asked for does not work in a worker."""

    feature: Feature
    reason: str


@dataclass(frozen=True)
class ProgramJudged:
    """A test has used a program, and the compile check has dealt with it."""

    key: str
    status: ProgramStatus
    reason: str
    from_cache: bool
    compiler_failed: bool  # The program is not checked because libtpu could not be asked.
    kernels: Mapping[str, str]  # The name of each of its Pallas kernels, by the kernel's key.
    warnings: Sequence[str] = ()  # Why a TPU may reject it, though the level cannot be sure.


@dataclass(frozen=True)
class Compiling:
    """A process has begun or stopped waiting for libtpu to compile a program."""

    process: int
    name: str | None  # The program's, or None when the wait is over.


class KernelFigures(NamedTuple):
    """The bytes of VMEM that a kernel's buffers take, without spills, and the kernel's limit."""

    name: str
    vmem: int
    vmem_limit: int


class Figures(NamedTuple):
    """Estimates for one run of a program, on each of its devices. Sizes are in bytes."""

    hbm: int = 0  # Only what is certain. At the lowering level, that excludes temporaries.
    hbm_limit: int = 0
    flops: int = 0
    bytes_moved: int = 0
    nanoseconds: int = 0  # Only libtpu estimates a time.
    collectives: tuple[tuple[str, int, int], ...] = ()  # Each kind, its count and all their bytes.
    shapes: str = ""  # A digest of the arguments' shapes, without their types.
    # Only the lowering level gives the rest.
    arguments: int = 0
    results: int = 0
    donated: int = 0  # The part of the results that reuses donated arguments.
    temporaries: int = 0  # As the CPU's compiler counts them.
    unknown: tuple[str, ...] = ()  # The fields that could not be found, and so mean nothing.
    remarks: tuple[str, ...] = ()  # What the figures leave out, and why.
    kernels: tuple[KernelFigures, ...] = ()  # Both levels give these, by accelci's own rule.


class Function(NamedTuple):
    """The user's function, or else the line at which the user's code calls a library's."""

    name: str
    file: str
    line: int
    operation: str = ""  # JAX's own function, if the code has called one eagerly.

    @property
    def is_plain_operation(self) -> bool:
        return bool(self.operation) and self.operation not in CONTROL_FLOW


@dataclass(frozen=True)
class ProgramMeasured:
    """A program's cost figures. A worker sends them once, and from then on only the key."""

    key: str
    function: Function
    figures: Figures
    backlog_key: str = ""  # If given, the backlog will have the complete figures under this key.


@dataclass(frozen=True)
class ProgramsUsed:
    """A test, a shared fixture or a module's import has used these programs."""

    user: str
    is_test: bool
    compilations: Mapping[str, int]  # How often each key would be compiled in a new process.


@dataclass(frozen=True)
class TrailSummary:
    """What a test (with its shared work) or a module's import has sent to the device."""

    traffic: str  # A digest of the programs and values, in their order.
    own_file: str | None  # The test's file, or None for an import.
    files: Sequence[str]  # The project's files whose functions it ran.
    obstacle: str | None  # Why it cannot have a fingerprint.
    calls_host: bool  # One of the programs calls Python.
    failed_at: Sequence[tuple[str, int]]  # The project's lines that led to a failed assertion.
    raised_other_error: bool  # Anything other than a failed assertion in the test's body.


@dataclass(frozen=True)
class ModuleSummary:
    imports: Sequence[str]
    reads: Sequence[str]  # The project's data files.
    trail: TrailSummary | None


@dataclass(frozen=True)
class TrailsEnded:
    """A worker is done, and gives what its tests' fingerprints need. Files are absolute paths."""

    phase: PhaseName
    tests: Mapping[str, TrailSummary]
    modules: Mapping[str, ModuleSummary]
    test_files: Sequence[str]
    plugins: Sequence[str]  # The project's own, and its conftests.
    preloaded: Sequence[str]  # The modules that were imported before any import could be seen.
    settings: str  # pytest's settings that can change an outcome.
    sees_calls: bool  # Function calls could be watched. Otherwise the trails list no files.
    obstacle: str | None


@dataclass(frozen=True)
class LeftUnchanged:
    """A process has collected these tests, and leaves them out because they are unchanged."""

    tests: Sequence[str]


@dataclass(frozen=True)
class RankStarted:
    """A rank of a cluster's step has begun to simulate."""

    libtpu_version: str | None  # None at the lowering level.


@dataclass(frozen=True)
class RankUsedStandIns:
    """The CPU has left out some of the programs of a rank's script or tests."""

    outcome: Outcome
    reason: str


Event = (
    StageEnded
    | Repeated
    | Collected
    | SessionEnded
    | FilesSetAside
    | ShardsSplit
    | PhaseTwoForecast
    | PhaseTwoLeftOut
    | Backend
    | SubprocessRan
    | FailedHoldingChip
    | SuiteProblem
    | EnvironmentProblem
    | AskedAboutDevices
    | MayHaveRounded
    | SharedTeardownFailed
    | FeatureSwitchedOff
    | ProgramJudged
    | Compiling
    | ProgramMeasured
    | ProgramsUsed
    | TrailsEnded
    | LeftUnchanged
    | RankStarted
    | RankUsedStandIns
)
EVENT_TYPES: Mapping[str, type[Event]] = {kind.__name__: kind for kind in get_args(Event)}


def line_of(event: Event) -> bytes:
    return dumps({"event": type(event).__name__, **vars(event)}, default=vars).encode() + b"\n"
