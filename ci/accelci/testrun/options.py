"""What the user asked of one test run."""

from dataclasses import dataclass

from accelci.errors import UsageError


@dataclass(frozen=True)
class Options:
    simulate: str | None = None
    tpu: str | None = None
    workers: int | None = None
    compile_check: bool = True
    dry_run: bool = False
    pytest_args: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.simulate is not None and self.tpu is not None:
            raise UsageError(
                "--tpu needs real hardware and --simulate uses none. Give one of them."
            )
