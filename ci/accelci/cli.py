# PYTHON_ARGCOMPLETE_OK
"""The `accelci` program, which offers the tasks without Invoke's start-up time."""

import os
import sys

from accelci import __version__, log
from accelci.commands import COMMANDS, parsing
from accelci.commands.declaration import Rest
from accelci.errors import UsageError, suggestion


def main() -> None:
    if "_ARGCOMPLETE" in os.environ:
        parsing.complete(COMMANDS.values())
    try:
        sys.exit(_run(sys.argv[1:]))
    except UsageError as error:
        log.error(str(error))
        sys.exit(error.exit_code)


def _run(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    words, rest = [word for word in argv[:split] if word != "--dry"], argv[split + 1 :]
    # Invoke puts --help before the task's name.
    if words[:1] in (["--help"], ["-h"]) and words[1:]:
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
    options, extra = parsing.parser(command).parse_known_args(words[1:])
    takes_paths = command.rest is Rest.MORE_PATHS
    if unknown := [word for word in extra if word.startswith("-") or not takes_paths]:
        word = unknown[0].partition("=")[0]
        hint = suggestion(word, [option.flag for option in command.options.declared()])
        if command.rest is Rest.PYTEST_ARGUMENTS:
            hint = f"Arguments for pytest go after `--`. {hint}"
        raise UsageError(f"{command.name} does not take {word!r}. {hint}")
    return command.run(vars(options), [*extra, *rest], dry="--dry" in argv[:split])
