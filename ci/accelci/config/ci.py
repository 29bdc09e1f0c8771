"""This module defines the `runners` and `matrix` tables."""

from dataclasses import dataclass
from typing import Annotated, Literal

from accelci.accelerators import ACCELERATORS
from accelci.config.types import AcceleratorName, Count, Name
from accelci.config.values import Check
from accelci.errors import either

# This is one label, or several separated by commas.
Labels = Annotated[
    str, Check(lambda text: all(map(str.strip, text.split(","))), "a runner's label")
]
JobKey = Literal["flavor", "accelerator", "tpu", "runs-on", "python", "session"]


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

    def __post_init__(self) -> None:
        # An accelerator that has types is asked for by `tpu` or `simulate`, not by its name alone.
        plain = [name for name, accelerator in ACCELERATORS.items() if not accelerator.has_types]
        if (
            sum(map(bool, (self.tpu, self.simulate, self.accelerator in plain, self.cuda_builds)))
            != 1
        ):
            raise ValueError(
                f'give one of tpu = "TYPE", simulate = "TYPE", accelerator = {either(plain)}, '
                "and cuda-builds = true."
            )


@dataclass(frozen=True)
class Matrix:
    flavors: tuple[Name, ...] | None = None
    python: tuple[str, ...] = ()
    container: str | None = None
    job_name: str | None = None
    exclude: tuple[Annotated[dict[JobKey, str], Check(bool, "a table with a key")], ...] = ()
