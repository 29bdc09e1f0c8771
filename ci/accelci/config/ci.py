"""The `suites`, `runners`, `matrix` and `workflow` tables."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from accelci.accelerators import ACCELERATORS
from accelci.config.types import CI_EVENTS, AcceleratorName, Count, Env, Name, Variable, When
from accelci.config.values import Check, matching, not_empty
from accelci.errors import either

# One label, or several separated by commas.
Labels = Annotated[
    str, Check(lambda text: all(map(str.strip, text.split(","))), "a runner's label")
]
JobKey = Literal["flavor", "accelerator", "tpu", "runs-on", "python", "session", "suite"]
Cron = Annotated[
    str, matching(r"(([\w*/,-]+ +){4}[\w*/,-]+)?", 'a cron time such as "17 3 * * *", or ""')
]
Image = Annotated[str, matching(r"\S+", 'an image such as "redis:8"')]
Port = Annotated[str, matching(r"([\d.-]+:){0,2}[\d-]+(/\w+)?", 'ports such as "6379:6379"')]
ServiceName = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_-]*", "a name such as redis")]


@dataclass(frozen=True)
class Suite:
    test_paths: tuple[str, ...] = ()
    pytest_args: tuple[str, ...] = ()
    env: Env = field(default_factory=dict)
    when: When = CI_EVENTS


@dataclass(frozen=True)
class Service:
    image: Image
    ports: tuple[Port, ...] = ()
    volumes: tuple[str, ...] = ()
    options: str = ""
    env: Env = field(default_factory=dict)


@dataclass(frozen=True)
class Runner:
    runs_on: Labels
    tpu: str | None = None
    simulate: str | None = None
    accelerator: AcceleratorName | None = None
    cuda_builds: bool = False
    container: str | None = None
    flavors: tuple[Name, ...] | None = None
    shards: Count = 1
    suites: tuple[Name, ...] | None = None
    when: When = CI_EVENTS
    timeout_minutes: Count = 180
    container_options: str = ""
    env: Env = field(default_factory=dict)
    pytest_args: tuple[str, ...] = ()
    name: Name | None = None
    needs: tuple[str, ...] = ()
    services: dict[ServiceName, Service] = field(default_factory=dict)
    secrets: tuple[Variable, ...] = ()
    only_changed: bool = False

    @property
    def known_as(self) -> str:
        """Return the name by which other runners' `needs` refer to this one."""
        return self.name or self.runs_on

    def __post_init__(self) -> None:
        # An accelerator that has types is asked for by `tpu` or `simulate`, not by its name alone.
        plain = [name for name, accelerator in ACCELERATORS.items() if not accelerator.has_types]
        kinds = (self.tpu, self.simulate, self.accelerator in plain, self.cuda_builds)
        if sum(map(bool, kinds)) != 1:
            raise ValueError(
                f'give one of tpu = "TYPE", simulate = "TYPE", accelerator = {either(plain)}, '
                "and cuda-builds = true."
            )
        if self.only_changed and not self.tpu:
            raise ValueError('only-changed is for a runner with tpu = "TYPE". Move it there.')
        if self.cuda_builds and (self.suites or self.pytest_args):
            raise ValueError("cuda-builds runs no pytest. Remove suites and pytest-args.")


@dataclass(frozen=True)
class Matrix:
    flavors: tuple[Name, ...] | None = None
    python: tuple[str, ...] = ()
    container: str | None = None
    job_name: str | None = None
    exclude: tuple[Annotated[dict[JobKey, str], not_empty("a table with a key")], ...] = ()
    suites: tuple[Name, ...] | None = None


@dataclass(frozen=True)
class Workflow:
    schedule: Cron = "17 3 * * *"  # GitHub delays and drops more runs at the full hour.
    hardware_last: bool = True
    hardware_label: str | None = None
    cache_mib: Count = 1024
