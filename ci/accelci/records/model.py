"""The fields of run.json: what ran, where, and how it went.

docs/reference.md describes the format. A new field needs a default, so that older records open.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from accelci import __version__, accelerators
from accelci.accelerators.interface import Hardware
from accelci.records.cost import CostResult
from accelci_pytest.protocol import (
    Backend,
    LevelName,
    Outcome,
    PhaseName,
    StrEnum,
)

# Text that `repro` passes to a process. No argument or variable can hold a NUL.
ProcessText = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]

REPRO_NAME = "repro"  # The name of a run that reproduces a record.
_MAX_NAMED, _MAX_HEADLINE = 3, 200


class RunStatus(StrEnum):
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    INTERRUPTED = "interrupted"
    LISTED = "listed"  # pytest only listed something, as it does for --collect-only.
    UNCHANGED = "unchanged"  # The job did not start, since all its tests are unchanged.

    @property
    def is_green(self) -> bool:
        return self in (RunStatus.PASSED, RunStatus.UNCHANGED)


class StepStatus(StrEnum):
    PASSED = "passed"
    WARNING = "warning"
    FAILED = "failed"
    UNFINISHED = "unfinished"
    DISABLED = "disabled"
    NOT_RUN = "not run"


@dataclass
class TestResult:
    id: str
    outcome: Outcome = Outcome.UNFINISHED
    start: float = 0  # In seconds since the start of its phase.
    seconds: float = 0
    setup_seconds: float = 0  # Included in `seconds`.
    worker: str = "main"
    lane: int = 0
    message: str | None = None
    file: str | None = None
    line: int | None = None
    # The project's lines that led to the failure, innermost first.
    frames: list[tuple[str, int]] = field(default_factory=list)
    advice: str | None = None  # accelci's diagnosis of the failure, also appended to `message`.
    # Set by a simulated run. An unchanged test has the fingerprint of its last pass on hardware.
    fingerprint: str | None = None
    no_fingerprint: str | None = None  # Why there is none, in a run that keeps fingerprints.
    skip_reason: str | None = None  # Also set by an `xfail` that keeps the test from running.

    def advise(self, advice: str) -> None:
        self.advice, self.message = advice, f"{self.message or ''}\n\n{advice}".lstrip()

    @property
    def was_skipped(self) -> bool:
        return self.outcome is Outcome.SKIPPED or self.skip_reason is not None

    @property
    def is_assertion(self) -> bool:
        return self.error.startswith(("assert ", "AssertionError"))

    @property
    def error(self) -> str:
        """Return the message without the "Host N: " prefix that `--multi-host` adds."""
        return re.sub(r"\AHosts? [\d, and]+: ", "", self.message or "")

    @property
    def headline(self) -> str:
        """Return the message's first line, joined with the next if it ends in a colon."""
        line = re.sub(r"\A(.*:)[ \t]*\n\s*", r"\1 ", self.message or "").partition("\n")[0]
        return line if len(line) <= _MAX_HEADLINE else f"{line[: _MAX_HEADLINE - 3]}..."


@dataclass
class PhaseResult:
    name: PhaseName
    lanes: list[dict[str, str]] = field(default_factory=list)
    pytest_exit_code: int | None = None
    seconds: float = 0
    collected: int = 0
    split: str | None = None  # A digest of how the tests were divided between the shards.
    tests_in_all_shards: int | None = None
    backend: Backend | None = None
    tests: list[TestResult] = field(default_factory=list)  # In order within each worker.
    collection_errors: list[TestResult] = field(default_factory=list)
    # The modules that were skipped as a whole, or whose import went on with stand-in values.
    skipped_modules: list[TestResult] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # The collected tests without an outcome.

    @property
    def modules(self) -> list[TestResult]:
        """List the modules that have an outcome of their own. Each counts as one test."""
        return self.collection_errors + self.skipped_modules

    @property
    def counts(self) -> Counter[Outcome]:
        counts = Counter(test.outcome for test in self.tests + self.modules)
        return counts + Counter({Outcome.NOT_RUN: self.collected - len(self.tests)})


@dataclass
class CompileCheckResult:
    """The compile check's totals. A distinct program counts once, however many tests used it."""

    off: str | None = None  # Why the check did not run.
    libtpu: str | None = None
    compiled: int = 0
    rejected: int = 0
    not_checked: int = 0
    from_cache: int = 0
    rejected_reasons: dict[str, int] = field(default_factory=dict)
    not_checked_reasons: dict[str, int] = field(default_factory=dict)
    compiler_failure: str | None = None  # Why libtpu gave no verdict on a program.
    kernels: int = 0  # The accepted Pallas kernels, of distinct code or shapes.
    kernel_names: dict[str, int] = field(default_factory=dict)
    min_kernels: int = 0
    lowered: int = 0  # The programs that were accepted without libtpu.
    warnings: list[str] = field(default_factory=list)  # Why a TPU may reject some of those.

    def __str__(self) -> str:
        if self.off:
            return f"OFF, {self.off}"
        accepted = f"{self.compiled} compiled" if self.libtpu else f"{self.lowered} lowered"
        counts = f"{accepted}, {self.rejected} rejected, {self.not_checked} not checked"
        return f"{counts}; {self.kernels} Pallas kernel{'' if self.kernels == 1 else 's'}"


@dataclass
class SimulationResult:
    """How a run was simulated. Each `*_off` field says why that part was off, if it was."""

    identity_off: str | None = None
    precision_off: str | None = None
    compile_only: bool = False
    interpreter_off: str | None = None
    level: LevelName | None = None  # None in older records.
    without_libtpu: str | None = None  # At the lowering level: why, and how to get libtpu.
    # The tests with a subprocess outside the simulation. An empty id means no test.
    subprocess_users: list[str] = field(default_factory=list)
    hosts: int = 1  # How many processes each multi-device test ran in.

    @property
    def subprocess_note(self) -> str | None:
        if not (users := self.subprocess_users):
            return None
        names = [user or "code outside the tests" for user in users[:_MAX_NAMED]]
        more = f" and {len(users) - _MAX_NAMED} more" if len(users) > _MAX_NAMED else ""
        return (
            f"A subprocess of {', '.join(names)}{more} ran outside the simulation. JAX sees a "
            "plain CPU there, and no program is checked."
        )

    @property
    def parts_off(self) -> dict[str, str]:
        parts = {
            "TPU identity": self.identity_off,
            "TPU precision": self.precision_off,
            "TPU interpreter": self.interpreter_off,
        }
        return {name: reason for name, reason in parts.items() if reason}


@dataclass
class UnchangedResult:
    since: str  # The commit at which the left-out tests passed on this hardware.
    chip_seconds: float = 0  # Their durations at that commit, times the chips that they held.


@dataclass
class BuildResult:
    label: str
    mode: str | None
    toolkit: str | None = None
    toolkit_version: str | None = None


@dataclass
class RankResult:
    rank: int
    host: str
    exit_code: int | None = None  # None if the rank was stopped.
    pytest: PhaseResult | None = None  # Only for a step that runs pytest.


@dataclass
class StepResult:
    name: str
    on: str
    status: StepStatus
    seconds: float = 0
    cause: str | None = None
    ranks: list[RankResult] = field(default_factory=list)


@dataclass
class ClusterResult:
    provider: str
    hosts: list[str]
    steps: list[StepResult]


@dataclass
class Record:
    name: str
    accelerator: str
    flavor: str | None = None
    accelci: str = __version__
    status: RunStatus = RunStatus.RUNNING
    exit_code: int | None = None
    error: str | None = None
    allowed_failure: bool = False
    started: str = ""
    seconds: float = 0
    simulated: bool = False
    hardware: Hardware | None = None
    commit: str | None = None
    dirty: bool | None = None
    shard: str | None = None
    suite: str | None = None
    job: str | None = None  # The entry of the workflow's matrix that made the run.
    runner_digest: str | None = None  # A digest of the runner's config, only with `only-changed`.
    attempt: int = 1  # The CI service increases it each time that the job is run again.
    pytest_args: list[ProcessText] = field(default_factory=list)  # From the command line.
    env: dict[str, ProcessText] = field(default_factory=dict)  # Those that can affect a result.
    settings: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    platform: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    local_packages: list[str] = field(default_factory=list)  # Those built from a folder.
    libtpu_build: str | None = None
    lock: ProcessText | None = None
    phases: list[PhaseResult] = field(default_factory=list)
    utilisation: float | None = None
    max_skipped: float = 100  # The percentage of tests that may be skipped.
    compile_check: CompileCheckResult | None = None
    simulation: SimulationResult | None = None
    cost: CostResult | None = None
    unchanged: UnchangedResult | None = None
    build: BuildResult | None = None
    cluster: ClusterResult | None = None

    @property
    def title(self) -> str:
        return title_of(self.name, self.suite)

    @property
    def python_minor(self) -> str:
        """Return a version such as "3.13", or an empty string if none was recorded."""
        return (self.python or "").rpartition(".")[0]

    @property
    def tests(self) -> list[TestResult]:
        return [test for phase in self.phases for test in phase.tests]

    @property
    def results(self) -> list[TestResult]:
        """List the modules with an outcome of their own, each once, and then the tests."""
        modules = {module.id: module for phase in self.phases for module in phase.modules}
        return [*modules.values(), *self.tests]

    @property
    def counts(self) -> Counter[Outcome]:
        # Both phases collect, so a module that does not import is found twice.
        modules = Counter((t.id, t.outcome) for p in self.phases for t in p.modules)
        repeated = Counter(outcome for (_, outcome), count in modules.items() if count > 1)
        return sum((phase.counts for phase in self.phases), Counter[Outcome]()) - repeated

    @property
    def skip_reasons(self) -> Counter[str]:
        return Counter(test.skip_reason or "" for test in self.results if test.was_skipped)

    @property
    def hardware_text(self) -> str:
        return accelerators.describe(self.hardware) + self.level_text if self.hardware else ""

    @property
    def level(self) -> LevelName | None:
        """Return a simulated run's level. For an older record, infer it from libtpu's presence."""
        if self.simulation and self.simulation.level:
            return self.simulation.level
        had_libtpu = self.simulated and libtpu_version(self.packages)
        return LevelName.COMPILER if had_libtpu else None

    @property
    def level_text(self) -> str:
        """Return a suffix for the hardware's name, such as " (lowering level, 2 hosts)"."""
        result, check = self.simulation, self.compile_check
        if result is None or result.level is None:
            return ""
        is_all_off = check and check.off and result.identity_off and result.precision_off
        hosts = f", {result.hosts} hosts" if result.hosts > 1 else ""
        return f" ({result.level} level{', with every part off' if is_all_off else ''}{hosts})"

    @property
    def simulation_facts(self) -> dict[str, str]:
        facts: dict[str, str | None] = {"hardware": self.hardware_text, "level": self.level}
        if self.simulation:
            facts["libtpu"] = self.simulation.without_libtpu
            facts["subprocesses"] = self.simulation.subprocess_note
        return {name: str(value) for name, value in facts.items() if value}

    @property
    def verdict(self) -> str:
        if self.allowed_failure:
            return f"{self.status} (allowed)"
        if self.status is RunStatus.UNCHANGED:
            return f"not started ({self.status})"
        if self.status is RunStatus.PASSED and self.steps_with_warnings:
            return f"{self.status} with warnings"
        return str(self.status)

    @property
    def steps_with_warnings(self) -> list[StepResult]:
        steps = self.cluster.steps if self.cluster else []
        return [step for step in steps if step.status is StepStatus.WARNING]

    @property
    def jax_packages(self) -> dict[str, str]:
        ours = re.compile(r"jax|jaxlib|libtpu(-nightly)?|jax-cuda\d+-\w+")
        return {name: v for name, v in sorted(self.packages.items()) if ours.fullmatch(name)}

    @property
    def failures(self) -> list[TestResult]:
        tests = (test for phase in self.phases for test in phase.collection_errors + phase.tests)
        return list({test.id: test for test in tests if test.outcome.is_bad}.values())


def libtpu_version(packages: Mapping[str, str]) -> str | None:
    return packages.get("libtpu") or packages.get("libtpu-nightly")


def describe_counts(counts: Counter[Outcome]) -> str:
    parts = [
        f"{count} {outcome}{'s' if outcome is Outcome.ERROR and count > 1 else ''}"
        for outcome, count in sorted(counts.items())
    ]
    return ", ".join(parts) or "no tests"


def describe_unchanged(records: Sequence[Record]) -> str | None:
    """Say how many tests these runs have left out, since which commit, and the time saved."""
    count = sum(record.counts[Outcome.UNCHANGED] for record in records)
    results = [record.unchanged for record in records if record.unchanged]
    if not (count and results):
        return None
    since = " or ".join(sorted({result.since[:12] for result in results}))
    minutes = sum(result.chip_seconds for result in results) / 60
    return (
        f"Left out as unchanged since {since}: {count} test{'s' if count > 1 else ''}. "
        f"That saved {minutes:.1f} chip minutes, by the timings of that commit."
    )


def title_of(name: str, suite: str | None) -> str:
    return f"{name} (suite {suite})" if suite else name
