"""A test command for each accelerator."""

import functools
from typing import TYPE_CHECKING

from accelci.accelerators import ACCELERATORS, Accelerator
from accelci.commands.declaration import (
    Command,
    DryRunOption,
    Options,
    Rest,
    switch,
    value,
)
from accelci.commands.shared import DeviceOptions, LibtpuOption, MultiHostOption, SuiteOption

if TYPE_CHECKING:
    from accelci.testrun.options import RunOptions


class _PythonOption(Options):
    python = value("The Python that has JAX and pytest-xdist (default: this one).")


class _SavingOptions(Options):
    shard = value("Run part I of N, written I/N.")
    no_compile_check = switch("In a simulation, do not compile the programs for the TPU.")
    no_cache = switch("Do without the persistent compilation cache.")


class _CompileOnlyOption(Options):
    compile_only = switch("In a simulation, run no kernel and no heavy program on the CPU.")


class TestOptions(
    _PythonOption, DeviceOptions, _SavingOptions, DryRunOption, _CompileOnlyOption, SuiteOption
):
    def for_run(self) -> "RunOptions":
        import dataclasses

        return dataclasses.replace(
            super().for_run(),
            shard=self.shard,
            compile_check=not self.no_compile_check,
            compile_only=self.compile_only,
            cache=not self.no_cache,
            dry_run=self.dry_run,
        )


class _VerboseOption(Options):
    # A session leaves -v to pytest, which has the same effect.
    verbose = switch("Show all of pytest's output, and the whole summary.")


class _TaskOptions(TestOptions, _VerboseOption, LibtpuOption, MultiHostOption):
    def for_run(self) -> "RunOptions":
        import dataclasses

        return dataclasses.replace(super().for_run(), verbose=self.verbose)


def _test(accelerator: Accelerator, options: _TaskOptions) -> None:
    from accelci import config
    from accelci.jobs.test import in_python
    from accelci.jobs.workflow import for_this_job

    project = for_this_job(config.load(), options.suite)
    in_python(project, accelerator, options.python, options.for_run())


COMMANDS = [
    Command(
        f"test.{name}",
        f"Run the tests on {name.upper()}.",
        _TaskOptions,
        functools.partial(_test, accelerator),
        Rest.PYTEST_ARGUMENTS,
    )
    for name, accelerator in ACCELERATORS.items()
]
