"""The options of one test run."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci import ci_providers, config
from accelci.accelerators import Accelerator
from accelci.errors import UsageError
from accelci.testrun.libtpu import Absence

# The pytest flags that show that the user wants to see pytest's own output.
_ASKS_FOR_OUTPUT = re.compile(
    r"-[xqvsl]*[vs][xqvsl]*|-r\w*|-l|--(verbose|verbosity|capture|showlocals|full-trace|tb|log-cli-level"
    r"|setup-show|show-capture)(=.*)?"
)


@dataclass(frozen=True)
class RunOptions:
    simulate: str | None = None
    tpu: str | None = None
    workers: int | None = None
    shard: str | None = None
    compile_check: bool = True
    compile_only: bool = False
    multi_host: bool = False
    no_libtpu: Absence | None = None  # Set to run without libtpu, with the reason.
    cache: bool = True
    dry_run: bool = False
    verbose: bool = False
    pytest_args: tuple[str, ...] = ()
    # Test ids by phase name. If given, each phase runs just those, in that order.
    only: Mapping[str, Sequence[str]] | None = None

    def __post_init__(self) -> None:
        if self.simulate is not None and self.tpu is not None:
            raise UsageError("--tpu needs real hardware and --simulate uses none. Give one.")
        if self.shard is not None:
            parse_shard(self.shard)

    def is_verbose(self, settings: config.Settings) -> bool:
        """Tell whether to show all of pytest's output."""
        if self.verbose or any(map(_ASKS_FOR_OUTPUT.fullmatch, self.pytest_args)):
            return True
        # CI is verbose by default, since its log folds the output and is read only afterwards.
        return ci_providers.is_ci() if settings.verbose is None else settings.verbose

    def with_settings(self, settings: config.Settings, accelerator: Accelerator) -> "RunOptions":
        """Fill in from the settings what no flag gave. A workflow passes its matrix that way."""
        result = dataclasses.replace(self, shard=self.shard or settings.shard)
        if accelerator.has_types and self.simulate is None and self.tpu is None:
            return dataclasses.replace(result, simulate=settings.simulate, tpu=settings.tpu)
        return result


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]{0,3})/([1-9][0-9]{0,3})", text)
    if not match or int(match[1]) > int(match[2]):
        raise UsageError(
            f"--shard: expected I/N with I from 1 to N, such as 1/4, but got {text!r}."
        )
    return int(match[1]), int(match[2])
