"""The tasks as an Invoke collection."""

import inspect
import sys
from collections.abc import Iterable
from typing import Any

from invoke import Collection, Context, Exit, Task

from accelci import cli
from accelci.tasks import COMMANDS
from accelci.tasks.command import VALUE_OPTIONAL, Body, Command


def collection(commands: Iterable[Command]) -> Collection:
    root = Collection()
    for command in commands:
        group, _, name = command.name.rpartition(".")
        if group and group not in root.collections:
            root.add_collection(Collection(group))
        (root.collections[group] if group else root).add_task(_task(command), name)
    return root


def _rest_for(command: Command, rest: list[str]) -> list[str]:
    """Invoke runs several tasks in one call, and what follows `--` may be for another of them."""
    has_taker = any(word in COMMANDS and COMMANDS[word].takes_rest for word in sys.argv)
    return [] if has_taker and not command.takes_rest else rest


def _task(command: Command) -> Task[Body]:
    def run(context: Context, *args: Any, **options: Any) -> None:
        # Invoke's own remainder is one string, which loses quoting and empty arguments.
        rest = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
        options |= dict(zip(command.defaults, args, strict=False))
        if any(value in ("--help", "-h") for value in options.values()):  # Taken for a path.
            cli.parser(command).print_help()
        elif code := command.run(options, _rest_for(command, rest), context.config.run.dry):
            raise Exit(code=code)

    repeated = [name for name, default in command.defaults.items() if default == ()]
    defaults = {"context": inspect.Parameter.empty, **command.defaults, **dict.fromkeys(repeated)}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, default=value) for name, value in defaults.items()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__doc__ = command.summary
    name = command.name.rpartition(".")[2]
    optional = [name for name, default in command.defaults.items() if default == VALUE_OPTIONAL]
    helps = dict(command.helps)
    return Task(run, name, help=helps, iterable=repeated, optional=optional, auto_shortflags=False)
