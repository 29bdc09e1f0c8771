"""test.tpu, test.cuda and test.cpu."""

from invoke import Collection, Context, Task

from accelci import arguments, config
from accelci.tasks.adapter import Body, remainder, task


def _test_task(accelerator: config.Accelerator) -> Task[Body]:
    def test(
        context: Context,
        python: str | None = None,
        simulate: str | None = None,
        tpu: str | None = None,
        workers: str | None = None,
        no_compile_check: bool = False,
        dry_run: bool = False,
    ) -> None:
        options = arguments.test_options(locals(), remainder())
        from accelci.jobs.test import in_python

        in_python(config.load(), accelerator, python, options)

    test.__doc__ = f"Run the tests on {accelerator.upper()}. Arguments after -- go to pytest."
    return task(
        accelerator,
        python="The Python that has JAX and pytest-xdist (default: this one).",
        simulate="Run on CPU devices shaped like this TPU type, such as v4-8.",
        tpu="Fail unless the host has this TPU type.",
        workers="Use this many workers for the single-device tests.",
        no_compile_check="In a simulation, do not compile the programs for the TPU.",
        dry_run="Print the plan and run nothing.",
    )(test)


collection = Collection("test", _test_task("tpu"), _test_task("cuda"), _test_task("cpu"))
