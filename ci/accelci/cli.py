"""The `accelci` command: the same tasks, without a tasks.py."""

import itertools
import sys

from invoke import Exit, ParseError, Program

from accelci import __version__, log
from accelci.errors import UsageError, suggestion
from accelci.tasks import namespace


class _Program(Program):
    """Invoke exits 1 on bad usage, which here means that tests failed."""

    def parse_core_args(self) -> None:
        try:
            super().parse_core_args()
        except ParseError as error:
            raise _usage(f"{error}.") from None

    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except ParseError as error:
            raise _usage(self._explain(str(error))) from None

    def _explain(self, message: str) -> str:
        if not message.startswith("No idea what"):
            return f"{message}."
        name, word = self.core.unparsed[0], message.split("'")[1].partition("=")[0]
        if name not in namespace.task_names:
            return f"Unknown task {name!r}. {suggestion(name, namespace.task_names)}"
        flags = [f"--{argument.names[0]}" for argument in namespace[name].get_arguments(True)]
        hint = "Arguments for pytest go after `--`. " if name.startswith("test.") else ""
        return f"{name} does not take {word!r}. {hint}{suggestion(word, flags)}"


def _usage(message: str) -> Exit:
    log.error(message)
    return Exit(code=UsageError.exit_code)


def _with_one_positional(argv: list[str]) -> list[str]:
    """Invoke takes one path, and a shell's glob gives several."""
    arguments = namespace[argv[1]].get_arguments(True)
    with_value = {f"--{argument.names[0]}" for argument in arguments if argument.takes_value}
    options: list[str] = []
    paths: list[str] = []
    words = iter(argv[2:])
    for word in words:
        if word in with_value:
            options += [word, *itertools.islice(words, 1)]
        else:
            (options if word.startswith("-") else paths).append(word)
    first = [f"--path={path}" for path in paths[:1]]
    return [*argv[:2], *first, *(f"--also={path}" for path in paths[1:]), *options]


def main() -> None:
    argv = sys.argv
    own = argv[: argv.index("--")] if "--" in argv else argv
    # Invoke would take `--help` for the value of a positional argument.
    if {"--help", "-h"} & {*own[2:]} and own[1] in namespace.task_names:
        argv = [argv[0], "--help", own[1]]
    elif own[1:2] == ["cudart.check"]:
        argv = _with_one_positional(own) + argv[len(own) :]
    _Program(__version__, namespace, name="accelci", binary="accelci").run(argv)
