"""The `runners` and `matrix` tables."""

from dataclasses import dataclass
from typing import Annotated, Literal

from accelci.config.types import Accelerator, Count, Name
from accelci.config.values import Check

# One label, or several separated by commas.
Labels = Annotated[
    str, Check(lambda text: all(map(str.strip, text.split(","))), "a runner's label")
]
JobKey = Literal["flavor", "accelerator", "tpu", "runs-on", "python", "session"]


@dataclass(frozen=True)
class Runner:
    runs_on: Labels
    tpu: str | None = None
    simulate: str | None = None
    accelerator: Accelerator | None = None
    cuda_builds: bool = False
    container: str | None = None
    flavors: tuple[Name, ...] | None = None
    shards: Count = 1

    def __post_init__(self) -> None:
        others = self.accelerator if self.accelerator != "tpu" else None
        if sum(map(bool, (self.tpu, self.simulate, others, self.cuda_builds))) != 1:
            raise ValueError(
                'give one of tpu = "TYPE", simulate = "TYPE", accelerator = "cuda" or "cpu", '
                "and cuda-builds = true."
            )


@dataclass(frozen=True)
class Matrix:
    flavors: tuple[Name, ...] | None = None
    python: tuple[str, ...] = ()
    container: str | None = None
    job_name: str | None = None
    exclude: tuple[Annotated[dict[JobKey, str], Check(bool, "a table with a key")], ...] = ()
