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
    """The details say why a test did not pass, and at which line of the project."""

    message: str
    file: str
    line: int | None
    frames: Sequence[tuple[str, int]]  # These are the project's lines, innermost first.
    is_ours: bool = False  # The simulation wrote the message, and every part of it matters.


@dataclass(frozen=True)
class StageEnded:
    """A test's set-up, call, teardown or subtest has ended, or a module failed to be collected."""

    id: str
    outcome: Outcome | None  # A stage that only took time has none.
    start: float
    seconds: float
    setup_seconds: float  # These are a part of `seconds`.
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
    fresh_file: str | None  # The file that the process is for, if it is for one alone.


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
    # Only the first worker gives these lists.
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
    deferred_failure: str | None  # pytest was told that the test skipped, though it failed so.
    fresh_file: str | None


@dataclass(frozen=True)
class MayHaveRounded:
    """A test has failed in a process that has rounded some product as a TPU does."""

    id: str


@dataclass(frozen=True)
class SharedTeardownFailed:
    """This test's teardown has failed while it ended a fixture that other tests shared."""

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
    """A test's subprocess has started JAX, or is a Python of which we cannot tell."""

    id: str  # Empty if no test was running, as during collection.


@dataclass(frozen=True)
class FailedHoldingChip:
    """A test has failed in a process that had a chip open, which no other process could then."""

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
    kernels: Mapping[str, str]  # Each of its Pallas kernels has a key here, and then its name.
    warnings: Sequence[str] = ()  # Why a TPU may reject it, though the level cannot be sure.


@dataclass(frozen=True)
class Compiling:
    """A process is waiting for libtpu to compile this program or, without a name, no longer is."""

    process: int
    name: str | None


class KernelFigures(NamedTuple):
    """The bytes of VMEM that a kernel's buffers take, without spills, and those that it may."""

    name: str
    vmem: int
    vmem_limit: int


class Figures(NamedTuple):
    """Estimates for one run of a program, on each of its devices. Sizes are in bytes."""

    hbm: int = 0  # What the level is sure of. Only libtpu's figure includes temporaries.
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
    temporaries: int = 0  # The CPU compiler's.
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
    """A worker gives a function's figures once, and refers to them by the key from then on."""

    key: str
    function: Function
    figures: Figures
    backlog_key: str = ""  # If given, the backlog is to have the whole figures under this key.


@dataclass(frozen=True)
class ProgramsUsed:
    """A test, a shared fixture or a module's import has used these programs."""

    user: str
    is_test: bool
    compilations: Mapping[str, int]  # A process of its own would compile each key this often.


@dataclass(frozen=True)
class TrailSummary:
    """What a test with the work that it shares, or a module's import, has sent to the device."""

    traffic: str  # A digest of the programs and values, in their order.
    own_file: str | None  # Only a test has one.
    files: Sequence[str]  # The project's files whose functions it ran.
    obstacle: str | None  # Why no fingerprint can stand for it.
    calls_host: bool  # One of the programs calls Python.
    failed_at: Sequence[tuple[str, int]]  # The project's lines that led to a failed assertion.
    was_cut: bool  # Another exception has ended it, or its set-up.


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
    settings: str  # Those of pytest's that can change an outcome.
    sees_calls: bool  # Otherwise the trails list no files.
    obstacle: str | None


@dataclass(frozen=True)
class LeftUnchanged:
    """A process has collected these tests, and leaves them out because they are unchanged."""

    tests: Sequence[str]


@dataclass(frozen=True)
class RankStarted:
    """A rank of a cluster's step has begun to simulate, with this libtpu or with none."""

    libtpu: str | None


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
