"""run.json: what ran, where, and how it went. docs/reference.md describes the format."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from accelci import __version__, files

FORMAT_VERSION = 1
BAD_OUTCOMES = ("failed", "error")


@dataclass
class Test:
    id: str
    outcome: str = "unfinished"
    start: float = 0  # Seconds into the phase.
    seconds: float = 0
    setup_seconds: float = 0  # Of those.
    worker: str = "main"
    lane: int = 0
    message: str | None = None
    file: str | None = None
    line: int | None = None

    @property
    def headline(self) -> str:
        return (self.message or "").partition("\n")[0][:200]


@dataclass
class Backend:
    platform: str
    kind: str
    devices: int
    version: str


@dataclass
class Phase:
    name: str
    lanes: list[dict[str, str]] = field(default_factory=list)
    pytest_exit_code: int | None = None
    seconds: float = 0
    collected: int = 0
    split: str | None = None  # Names how the tests were divided between shards.
    tests_in_all_shards: int | None = None
    backend: Backend | None = None
    tests: list[Test] = field(default_factory=list)  # Each worker's are in its order.
    collection_errors: list[Test] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[str]:
        counts = Counter(test.outcome for test in self.tests + self.collection_errors)
        return counts + Counter({"not run": self.collected - len(self.tests)})


@dataclass
class Hardware:
    kind: str  # tpu, cuda or cpu
    type: str
    simulated: bool
    chips: int
    devices: int

    def __str__(self) -> str:
        if self.simulated:
            return f"SIMULATED TPU {self.type}: {self.devices} CPU devices, no TPU is used"
        unit = {"tpu": "chips", "cuda": "GPUs"}.get(self.kind, "CPUs")
        return f"{self.kind.upper()} {self.type} ({unit}: {self.chips})"


@dataclass
class CompileCheck:
    """Counts of distinct programs."""

    off: str | None = None  # Why the check did not run.
    libtpu: str | None = None
    compiled: int = 0
    rejected: int = 0
    not_checked: int = 0
    from_cache: int = 0
    rejected_reasons: dict[str, int] = field(default_factory=dict)
    not_checked_reasons: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.off:
            return f"OFF, {self.off}"
        counts = (
            f"{self.compiled} compiled, {self.rejected} rejected, {self.not_checked} not checked"
        )
        return f"{counts} (libtpu {self.libtpu}; {self.from_cache} from the cache)"


@dataclass
class Build:
    label: str
    mode: str | None
    toolkit: str | None = None  # pypi or system
    toolkit_version: str | None = None


@dataclass
class Rank:
    rank: int
    host: str
    exit_code: int | None = None  # None if it was stopped.


@dataclass
class Step:
    name: str
    on: str
    status: str  # passed, warning, failed, unfinished, disabled or not run
    seconds: float = 0
    cause: str | None = None
    ranks: list[Rank] = field(default_factory=list)


@dataclass
class ClusterRun:
    provider: str
    hosts: list[str]
    steps: list[Step]


@dataclass
class Record:
    name: str
    accelerator: str
    flavor: str | None = None
    accelci: str = __version__
    status: str = "running"  # Then passed, failed, error, interrupted or, as for --co, listed.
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
    pytest_args: list[str] = field(default_factory=list)  # From the command line.
    env: dict[str, str] = field(default_factory=dict)  # Inherited, and of consequence.
    settings: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    platform: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    libtpu_build: str | None = None
    lock: str | None = None
    phases: list[Phase] = field(default_factory=list)
    utilisation: float | None = None
    compile_check: CompileCheck | None = None  # Simulated runs only.
    build: Build | None = None
    cluster: ClusterRun | None = None

    @property
    def counts(self) -> Counter[str]:
        # Both phases collect, so a module that does not import is found twice.
        modules = [test.id for phase in self.phases for test in phase.collection_errors]
        repeated = Counter(error=len(modules) - len(set(modules)))
        return sum((phase.counts for phase in self.phases), Counter()) - repeated

    @property
    def verdict(self) -> str:
        warns = self.status == "passed" and bool(self.steps_with("warning"))
        return self.status + " (allowed)" * self.allowed_failure + " with warnings" * warns

    def steps_with(self, status: str) -> list[Step]:
        return (
            [step for step in self.cluster.steps if step.status == status] if self.cluster else []
        )

    @property
    def jax_packages(self) -> dict[str, str]:
        ours = re.compile(r"jax|jaxlib|libtpu(-nightly)?|jax-cuda\d+-\w+")
        return {name: v for name, v in sorted(self.packages.items()) if ours.fullmatch(name)}

    @property
    def failures(self) -> list[Test]:
        tests = (test for phase in self.phases for test in phase.collection_errors + phase.tests)
        return list({test.id: test for test in tests if test.outcome in BAD_OUTCOMES}.values())

    def write(self, path: Path) -> None:
        data = {"version": FORMAT_VERSION, "counts": self.counts, **vars(self)}
        indent = 1 if self.counts.total() < 1000 else None  # Indenting is ten times slower.
        files.write_text(path, json.dumps(data, default=vars, indent=indent) + "\n")


def libtpu_version(packages: Mapping[str, str]) -> str | None:
    return packages.get("libtpu") or packages.get("libtpu-nightly")


def describe_counts(counts: Counter[str]) -> str:
    return (
        ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items())) or "no tests"
    )
