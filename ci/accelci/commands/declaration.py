"""Classes and helpers for declaring a command and its options."""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from accelci.errors import Interrupted, UsageError, exit_code_of

T = TypeVar("T")


class OptionKind(enum.Enum):
    POSITIONAL = enum.auto()
    VALUE = enum.auto()
    OPTIONAL_VALUE = enum.auto()  # Given without a value, such an option is True.
    SWITCH = enum.auto()
    REPEATED = enum.auto()


class Rest(enum.Enum):
    """What a command does with the arguments after `--`."""

    REFUSED = enum.auto()
    PYTEST_ARGUMENTS = enum.auto()
    MORE_PATHS = enum.auto()  # The `accelci` program also takes these without `--`.


class Option(Generic[T]):
    """A descriptor for one option of an `Options` class, named after its attribute."""

    def __init__(self, kind: OptionKind, help: str, default: T) -> None:
        self.kind = kind
        self.help = help
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.flag = "--" + name.replace("_", "-")

    def __get__(self, options: "Options", owner: type) -> T:
        given: T | None = options.given.get(self.name)
        return self.default if given is None else given


def positional(help: str) -> Option[str]:
    return Option(OptionKind.POSITIONAL, help, "")


def value(help: str) -> Option[str | None]:
    return Option(OptionKind.VALUE, help, None)


def value_with_default(default: str, help: str) -> Option[str]:
    return Option(OptionKind.VALUE, help, default)


def optional_value(help: str) -> Option[str | bool | None]:
    return Option(OptionKind.OPTIONAL_VALUE, help, None)


def switch(help: str) -> Option[bool]:
    return Option(OptionKind.SWITCH, help, False)


def repeated(help: str) -> Option[Sequence[str]]:
    return Option(OptionKind.REPEATED, help, ())


class Options:
    """A subclass declares some options, and an instance holds what the user typed for them."""

    def __init__(self, given: Mapping[str, Any], rest: Sequence[str] = ()) -> None:
        self.given = given
        self.rest = rest

    @classmethod
    def declared(cls) -> list[Option[Any]]:
        """List the options of the base classes, from left to right, and then this class's own.

        `--help` shows them in this order, so some options have a class only to set their place.
        """
        bases = (base for base in cls.__bases__ if issubclass(base, Options))
        own = [member for member in vars(cls).values() if isinstance(member, Option)]
        return [*(option for base in bases for option in base.declared()), *own]


OptionsT = TypeVar("OptionsT", bound=Options)


class Command(Generic[OptionsT]):
    def __init__(
        self,
        name: str,
        summary: str,
        options: type[OptionsT],
        body: Callable[[OptionsT], None],
        rest: Rest = Rest.REFUSED,
    ) -> None:
        self.name = name
        self.summary = summary
        self.options = options
        self.rest = rest
        self._body = body
        if rest is Rest.PYTEST_ARGUMENTS:
            self.summary += " Arguments after -- go to pytest."

    def run(self, given: Mapping[str, Any], rest: Sequence[str], dry: bool) -> int:
        """Run the command and return its exit code. `dry` is Invoke's own `--dry`."""
        from accelci import log, process, signals

        process.open_standard_streams()
        try:
            if dry and not issubclass(self.options, DryRunOption):
                raise UsageError(f"{self.name} has no dry run. Leave out --dry.")
            if rest and self.rest is Rest.REFUSED:
                raise UsageError(f"{self.name} takes nothing after `--`.")
            with signals.cancellable():
                self._body(self.options({**given, "dry_run": True} if dry else given, rest))
        except (Exception, Interrupted) as error:
            log.failure(error)
            return exit_code_of(error)
        return 0


class DryRunOption(Options):
    dry_run = switch("Print the plan and do nothing.")
