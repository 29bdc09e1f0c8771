"""A task as a plain function, which both Invoke and the `accelci` command can offer."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelci import log, process
from accelci.errors import AccelciError, Interrupted, UsageError, describe, exit_code_of

Body = Callable[..., None]
VALUE_OPTIONAL = ""  # As a default: the option is True when it is given without a value.


@dataclass(frozen=True)
class Command:
    """The body's parameters are the options, by their defaults.

    No default is a positional argument, False a switch, () a repeatable option, and anything else
    an option with a value. `rest` takes what follows `--`.
    """

    name: str
    body: Body
    helps: Mapping[str, str]

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.body) or ""

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.body).parameters
        return {name: p.default for name, p in parameters.items() if name != "rest"}

    @property
    def several(self) -> bool:
        """The `accelci` command adds further paths to `rest`."""
        return "path" in self.defaults and self.takes_rest

    @property
    def takes_rest(self) -> bool:
        return "rest" in inspect.signature(self.body).parameters

    def run(self, options: Mapping[str, Any], rest: Sequence[str], dry: bool) -> int:
        try:
            if dry and "dry_run" not in self.defaults:
                raise UsageError(f"{self.name} has no dry run. Leave out --dry.")
            if rest and not self.takes_rest:
                raise UsageError(f"{self.name} takes nothing after `--`.")
            more = ({"dry_run": True} if dry else {}) | ({"rest": rest} if self.takes_rest else {})
            with process.cancellable():
                self.body(**{**options, **more})
        except (AccelciError, Interrupted, OSError) as error:
            log.error(describe(error))
            return exit_code_of(error)
        return 0


def command(name: str, /, **helps: str) -> Callable[[Body], Command]:
    return lambda body: Command(name, body, helps)
