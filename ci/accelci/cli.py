"""The `accelci` command: the same tasks, without a tasks.py and without Invoke's start-up time."""

import argparse
import inspect
import sys
from typing import NoReturn

from accelci import __version__, log
from accelci.errors import UsageError, suggestion
from accelci.tasks import COMMANDS
from accelci.tasks.command import VALUE_OPTIONAL, Command


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def main() -> None:
    try:
        sys.exit(_run(sys.argv[1:]))
    except UsageError as error:
        log.error(str(error))
        sys.exit(error.exit_code)


def _run(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    words, rest = [word for word in argv[:split] if word != "--dry"], argv[split + 1 :]
    if words[:1] in (["--help"], ["-h"]) and words[1:]:  # As Invoke spells it.
        words = [words[1], words[0]]
    if not words or words[0] in ("--help", "-h", "--list", "-l"):
        log.info("Usage: accelci TASK [OPTIONS]. `accelci TASK --help` shows a task's options.\n")
        log.table([(command.name, command.summary) for command in COMMANDS.values()])
        return 0
    if words[0] in ("--version", "-V"):
        log.info(f"accelci {__version__}")
        return 0
    if words[0] not in COMMANDS:
        raise UsageError(f"Unknown task {words[0]!r}. {suggestion(words[0], COMMANDS)}")
    command = COMMANDS[words[0]]
    options, extra = parser(command).parse_known_args(words[1:])
    if unknown := [word for word in extra if word.startswith("-") or not command.several]:
        flags = [_flag(name) for name in command.defaults]
        hint = "Arguments for pytest go after `--`. " if "pytest" in command.summary else ""
        word = unknown[0].partition("=")[0]
        raise UsageError(f"{command.name} does not take {word!r}. {hint}{suggestion(word, flags)}")
    return command.run(vars(options), [*extra, *rest], dry="--dry" in argv[:split])


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parser(command: Command) -> _Parser:
    result = _Parser(f"accelci {command.name}", description=command.summary, allow_abbrev=False)
    for name, default in command.defaults.items():
        text = command.helps[name]
        if default is inspect.Parameter.empty:
            result.add_argument(name, help=text)
        elif default is False:
            result.add_argument(_flag(name), action="store_true", help=text)
        elif default == VALUE_OPTIONAL:
            result.add_argument(_flag(name), nargs="?", const=True, default=default, help=text)
        elif default == ():
            result.add_argument(_flag(name), action="append", default=[], help=text)
        else:
            result.add_argument(_flag(name), default=default, help=text)
    return result
