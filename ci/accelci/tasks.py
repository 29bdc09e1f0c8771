"""Offer the commands as Invoke tasks."""

import inspect
import sys
from typing import Any

from invoke import Collection, Context, Exit, Task

from accelci.commands import COMMANDS, parsing
from accelci.commands.declaration import Command, Option, OptionKind, Rest

__all__ = ["namespace"]


def _rest_for(command: Command[Any]) -> list[str]:
    """Return the words after `--`. Invoke's own remainder is one string, which loses quoting."""
    rest = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    # Invoke runs several tasks in one call, and the words may be for another of them.
    has_taker = any(
        COMMANDS[word].rest is not Rest.REFUSED for word in sys.argv if word in COMMANDS
    )
    return [] if has_taker and command.rest is Rest.REFUSED else rest


def _parameter(option: Option[Any]) -> inspect.Parameter:
    # Invoke infers an option's kind from the default of its parameter.
    defaults = {OptionKind.POSITIONAL: inspect.Parameter.empty, OptionKind.REPEATED: None}
    default = defaults.get(option.kind, option.default)
    return inspect.Parameter(option.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default)


def _task(command: Command[Any]) -> Task[Any]:
    options = command.options.declared()
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = inspect.Signature([context, *map(_parameter, options)])

    def run(context: Context, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(context, *args, **kwargs).arguments
        if any(word in ("--help", "-h") for word in given.values()):  # Invoke took it for a path.
            parsing.parser(command).print_help()
        elif code := command.run(given, _rest_for(command), context.config.run.dry):
            raise Exit(code=code)

    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__doc__ = command.summary
    return Task(
        run,
        command.name.rpartition(".")[2],
        help={option.name: option.help for option in options},
        iterable=[option.name for option in options if option.kind is OptionKind.REPEATED],
        optional=[option.name for option in options if option.kind is OptionKind.OPTIONAL_VALUE],
        auto_shortflags=False,
    )


def _collection() -> Collection:
    root = Collection()
    for command in COMMANDS.values():
        group, _, name = command.name.rpartition(".")
        if group and group not in root.collections:
            root.add_collection(Collection(group))
        (root.collections[group] if group else root).add_task(_task(command), name)
    return root


namespace = _collection()
