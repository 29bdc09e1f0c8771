"""Parse declared options from the arguments of the `accelci` program or of a nox session."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from accelci.commands.declaration import Command, OptionKind, OptionsT, Rest
from accelci.errors import UsageError

_SHORT_FLAGS = {"--verbose": ("-v",)}
_FOR_ARGPARSE: dict[OptionKind, dict[str, Any]] = {
    OptionKind.OPTIONAL_VALUE: {"nargs": "?", "const": True},
    OptionKind.SWITCH: {"action": "store_true"},
    OptionKind.REPEATED: {"action": "append"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parser(command: Command[Any]) -> argparse.ArgumentParser:
    result = _Parser(f"accelci {command.name}", description=command.summary, allow_abbrev=False)
    _add_options(result, command)
    return result


def _add_options(target: argparse.ArgumentParser, command: Command[Any]) -> None:
    for option in command.options.declared():
        name = option.name if option.kind is OptionKind.POSITIONAL else option.flag
        names = [*_SHORT_FLAGS.get(name, ()), name]
        target.add_argument(*names, help=option.help, **_FOR_ARGPARSE.get(option.kind, {}))


def complete(commands: Iterable[Command[Any]]) -> None:
    """Answer the shell's request for completions, and exit."""
    import argcomplete

    whole = argparse.ArgumentParser("accelci")
    tasks = whole.add_subparsers()
    for command in commands:
        task = tasks.add_parser(command.name, help=command.summary)
        _add_options(task, command)
        if command.rest is not Rest.REFUSED:
            task.add_argument("paths", nargs="*")
    argcomplete.autocomplete(whole)


def from_session(declaring: type[OptionsT], args: Sequence[str]) -> OptionsT:
    """Parse the declared options, unabbreviated, and keep the other arguments as they are.

    argparse would take some of pytest's arguments for abbreviations or for its own.
    """
    by_flag = {option.flag: option for option in declaring.declared()}
    given: dict[str, Any] = {}
    rest: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        flag, equals, text = arg.partition("=")
        option = by_flag.get(flag)
        if arg == "--":
            rest += remaining
        elif option is None or (option.kind is OptionKind.SWITCH and equals):
            rest.append(arg)
        elif option.kind is OptionKind.SWITCH:
            given[option.name] = True
        else:
            text = text if equals else next(remaining, "")
            may_be_empty = option.kind is OptionKind.OPTIONAL_VALUE
            if not (text or may_be_empty) or text.startswith("--"):
                raise UsageError(f"{flag} needs a value.")
            is_repeated = option.kind is OptionKind.REPEATED
            given[option.name] = [*given.get(option.name, ()), text] if is_repeated else text
    return declaring(given, rest)
