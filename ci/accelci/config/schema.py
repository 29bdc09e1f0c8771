"""The type and default of each config key. docs/reference.md describes the keys."""

import datetime
from dataclasses import dataclass, field
from typing import Annotated, Literal

from accelci.accelerators import CPU, TPU, Accelerator
from accelci.config.ci import Matrix, Runner, Suite, Workflow
from accelci.config.cluster import Cluster
from accelci.config.cost import Cost
from accelci.config.cuda import CudaBuild
from accelci.config.gke import Gke
from accelci.config.types import (
    CI_EVENTS,
    AcceleratorName,
    Command,
    Count,
    Dependency,
    Env,
    Limit,
    Name,
    Percentage,
    Seconds,
    When,
)
from accelci.config.values import Check, at_least, matching

# The last four are aliases, for the halt input of the workflow that accelci replaces.
Halt = Literal["never", "before-tests", "on-failure", "no", "false", "yes", "true"]


def halt_moment(value: str) -> str:
    aliases = {"no": "never", "false": "never", "yes": "before-tests", "true": "before-tests"}
    return aliases.get(value, value)


NIGHTLY_INDEX = (
    "https://us-python.pkg.dev/ml-oss-artifacts-published/"
    "jax-public-nightly-artifacts-registry/simple/"
)
LIBTPU_LINKS = "https://storage.googleapis.com/jax-releases/libtpu_releases.html"


def _version_or(*words: str) -> Check:
    version = r"\d+(\.\d+)+((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?(\+[a-z0-9.]+)?"
    choices = [*(f'"{word}"' for word in words), 'a version such as "0.10.2"']
    return matching("|".join([version, *words]), " or ".join(choices))


def uses_libtpu(accelerator: Accelerator) -> bool:
    return accelerator.runtime == "libtpu"


Marker = Annotated[str, Check(str.isidentifier, "the name of one pytest marker")]
PciId = Annotated[str, matching("0x[0-9a-f]{4}", 'a PCI device id such as "0x006f"')]


@dataclass(frozen=True)
class Flavor:
    jax: Annotated[str, _version_or("latest", "nightly", "lowest")] = "latest"
    jaxlib: Annotated[str, _version_or("matching")] = "matching"
    libtpu: Annotated[str, _version_or("matching", "oldest")] = "matching"
    nightly_date: datetime.date | None = None
    wheels: str | None = None
    dependencies: tuple[Dependency, ...] = ()
    requirements: tuple[str, ...] = ()
    accelerators: tuple[AcceleratorName, ...] | None = None
    env: Env = field(default_factory=dict)
    pytest_args: tuple[str, ...] = ()
    allow_failure: bool = False
    when: When = CI_EVENTS
    resolution: Literal["highest", "lowest-direct", "lowest"] = "highest"

    def __post_init__(self) -> None:
        if self.nightly_date and self.jax not in ("latest", "nightly"):
            raise ValueError(f'nightly-date contradicts jax = "{self.jax}". Remove one of them.')

    @property
    def is_nightly(self) -> bool:
        return self.jax == "nightly" or self.nightly_date is not None

    @property
    def takes_lowest(self) -> bool:
        return self.resolution != "highest"

    @property
    def own_env(self) -> dict[str, str]:
        return {} if self.libtpu == "matching" else {"ENABLE_PJRT_COMPATIBILITY": "true"}

    def suits(self, accelerator: Accelerator) -> bool:
        if self.accelerators is not None:
            return accelerator.name in self.accelerators
        return uses_libtpu(accelerator) or self.libtpu == "matching"


BUILT_IN_FLAVORS = {
    "pypi_latest": {},
    "nightly": {"jax": "nightly"},
    "nightly+oldest_supported_libtpu": {"jax": "nightly", "libtpu": "oldest"},
    "pypi_latest+oldest_supported_libtpu": {"libtpu": "oldest"},
}


@dataclass(frozen=True)
class Settings:
    accelerators: tuple[AcceleratorName, ...] = (TPU.name, CPU.name)
    python: str | None = None
    artifacts: str = "test-artifacts"
    cache_dir: str | None = None
    verbose: bool | None = None
    command_timeout: Seconds = 6 * 3600

    # What a venv holds.
    install: Literal["auto", "editable", "wheel", "dependencies", "none"] = "auto"
    package_dir: str = "."
    extras: tuple[Name, ...] = ()
    accelerator_extras: dict[AcceleratorName, tuple[Name, ...]] = field(default_factory=dict)
    dependency_groups: tuple[Name, ...] = ()
    dependencies: tuple[Dependency, ...] = ()
    requirements: tuple[str, ...] = ()
    uv_lock: bool = False
    ignore_uv_settings: tuple[str, ...] = ()
    cuda_version: Literal[12, 13] = 13
    flavors: dict[Name, Flavor] = field(default_factory=dict)

    # Where packages come from.
    index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    index_strategy: Literal["first-index", "unsafe-first-match", "unsafe-best-match"] | None = None
    nightly_index: str = NIGHTLY_INDEX
    libtpu_links: str = LIBTPU_LINKS
    index_timeout: Annotated[float, at_least(1)] = 30
    nightly_max_age_days: Annotated[int, at_least(0)] = 7
    oldest_libtpu_weeks: Annotated[int, at_least(0)] = 12
    oldest_libtpu_date: datetime.date | None = None
    oldest_libtpu_version: Annotated[str, _version_or()] | None = None

    # How tests run.
    test_paths: tuple[str, ...] = ()
    working_directory: str = "."
    before_test: tuple[Command, ...] = ()
    pytest_args: tuple[str, ...] = ()
    env: Env = field(default_factory=dict)
    suites: dict[Name, Suite] = field(default_factory=dict)
    suite: Name | None = None
    multi_device_marker: Marker = "multiaccelerator"
    multi_device_tests: tuple[str, ...] = ()
    fresh_process_files: tuple[str, ...] = ()
    auto_multi_device: bool = False
    multi_host: bool = False
    max_skipped: Percentage = 100.0
    test_timeout: Seconds = 900.0
    shard: str | None = None
    shard_timings: str | None = None
    retries: Annotated[int, at_least(0)] = 0
    cache: bool = True
    cache_max_mib: Count = 1024
    libtpu: bool = True
    compile_check: bool = True
    compile_check_exempt: tuple[str, ...] = ()
    require_compile_check: bool = False
    min_kernels: Annotated[int, at_least(0)] = 0
    compile_only: bool = False
    cpu_time_limit: Limit = 60.0
    tpu_identity: bool = True
    tpu_precision: bool = True
    enable_x64: bool | None = None
    cost: Cost = field(default_factory=Cost)
    fingerprints: bool = False
    test_helpers: tuple[str, ...] = ()

    # Hardware.
    tpu: str | None = None
    simulate: str | None = None
    default_simulation: str = "v5e-8"
    tpu_workers: Count | None = None
    cpu_devices: Count = 8
    gpu_gib_per_worker: Annotated[float, at_least(0.1)] = 3
    host_gib_per_worker: Annotated[float, at_least(0.1)] = 6
    chip_wait: Seconds = 60
    tpu_pci_ids: dict[PciId, str] = field(default_factory=dict)
    sysroot: str = "/"

    # CI.
    runners: tuple[Runner, ...] = ()
    matrix: Matrix = field(default_factory=Matrix)
    workflow: Workflow = field(default_factory=Workflow)
    job: str | None = None
    artifact_name: str | None = None
    unchanged: str | None = None
    record_env: tuple[str, ...] = ()
    halt: Halt = "never"
    halt_connect_timeout: Seconds = 600
    halt_idle_timeout: Seconds = 900
    halt_max_time: Seconds = 7200
    halt_hint: str | None = None
    halt_dir: str | None = None

    cuda_build: CudaBuild | None = None
    gke: Gke = field(default_factory=Gke)
    clusters: dict[Name, Cluster] = field(default_factory=dict)

    @property
    def named_secrets(self) -> frozenset[str]:
        """Return the variables in the runners' `secrets`, whatever their names look like."""
        return frozenset(name for runner in self.runners for name in runner.secrets)
