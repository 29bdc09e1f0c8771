"""What every task shares: exit codes, signals and the arguments after `--`."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import invoke

from accelci import log, process
from accelci.errors import AccelciError, Interrupted, UsageError, exit_code_of

Body = Callable[..., None]


def task(
    name: str | None = None,
    *,
    positional: tuple[str, ...] = (),
    repeated: tuple[str, ...] = (),
    **helps: str,
) -> Callable[[Body], invoke.Task[Body]]:
    def decorate(body: Body) -> invoke.Task[Body]:
        @functools.wraps(body)
        def run(context: invoke.Context, *args: Any, **kwargs: Any) -> None:
            try:
                if context.config.run.dry:
                    if "dry_run" not in helps:
                        raise UsageError("This task has no dry run. Leave out --dry.")
                    kwargs["dry_run"] = True
                with process.cancellable():
                    body(context, *args, **kwargs)
            except (AccelciError, Interrupted, OSError) as error:
                log.error(str(error))
                raise invoke.Exit(code=exit_code_of(error)) from None

        return invoke.Task(
            run,
            name=name,
            help=helps,
            positional=positional,
            iterable=repeated,
            auto_shortflags=False,
        )

    return decorate


def remainder() -> list[str]:
    """Invoke's own is one string, which loses quoting and empty arguments."""
    return sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
