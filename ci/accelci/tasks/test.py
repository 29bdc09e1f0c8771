"""test.tpu, test.cuda and test.cpu."""

from collections.abc import Sequence
from typing import Literal

from accelci.tasks.command import Command, command


def _test_command(accelerator: Literal["tpu", "cuda", "cpu"]) -> Command:
    def test(
        python: str | None = None,
        simulate: str | None = None,
        tpu: str | None = None,
        workers: str | None = None,
        shard: str | None = None,
        no_compile_check: bool = False,
        no_cache: bool = False,
        dry_run: bool = False,
        rest: Sequence[str] = (),
    ) -> None:
        given = dict(locals())
        from accelci import arguments, config
        from accelci.jobs.test import in_python

        in_python(config.load(), accelerator, python, arguments.test_options(given, rest))

    test.__doc__ = f"Run the tests on {accelerator.upper()}. Arguments after -- go to pytest."
    return command(
        f"test.{accelerator}",
        python="The Python that has JAX and pytest-xdist (default: this one).",
        simulate="Run on CPU devices shaped like this TPU type, such as v4-8.",
        tpu="Fail unless the host has this TPU type.",
        workers="Use this many workers for the single-device tests.",
        shard="Run part I of N, written I/N.",
        no_compile_check="In a simulation, do not compile the programs for the TPU.",
        no_cache="Do without the persistent compilation cache.",
        dry_run="Print the plan and run nothing.",
    )(test)


COMMANDS = (_test_command("tpu"), _test_command("cuda"), _test_command("cpu"))
