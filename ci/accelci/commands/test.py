"""This module declares a test command for each accelerator."""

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
from accelci.commands.shared import DeviceOptions

if TYPE_CHECKING:
    from accelci.testrun.options import SuiteOptions


class _PythonOption(Options):
    python = value("The Python that has JAX and pytest-xdist (default: this one).")


class _SavingOptions(Options):
    shard = value("Run part I of N, written I/N.")
    no_compile_check = switch("In a simulation, do not compile the programs for the TPU.")
    no_cache = switch("Do without the persistent compilation cache.")


class TestOptions(_PythonOption, DeviceOptions, _SavingOptions, DryRunOption):
    compile_only = switch("In a simulation, run no kernel and no heavy program on the CPU.")

    def for_suite(self) -> "SuiteOptions":
        import dataclasses

        return dataclasses.replace(
            super().for_suite(),
            shard=self.shard,
            compile_check=not self.no_compile_check,
            compile_only=self.compile_only,
            cache=not self.no_cache,
            dry_run=self.dry_run,
        )


def _test(accelerator: Accelerator, options: TestOptions) -> None:
    from accelci import config
    from accelci.jobs.test import in_python

    in_python(config.load(), accelerator, options.python, options.for_suite())


COMMANDS = [
    Command(
        f"test.{name}",
        f"Run the tests on {name.upper()}.",
        TestOptions,
        functools.partial(_test, accelerator),
        Rest.PYTEST_ARGUMENTS,
    )
    for name, accelerator in ACCELERATORS.items()
]
