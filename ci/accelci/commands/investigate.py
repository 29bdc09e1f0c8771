"""Commands that investigate a failure: repro and bisect."""

from pathlib import Path
from typing import Any, Literal

from accelci.commands.declaration import (
    Command,
    Options,
    Rest,
    positional,
    switch,
    value,
    value_with_default,
)
from accelci.commands.shared import AcceleratorOption, DeviceOptions, LibtpuOption, SuiteOption
from accelci.errors import UsageError


class _RecordOptions(Options):
    record = positional("A run.json, its folder or the artifact's zip.")
    name = value("Which run, if there are several.")
    all = switch("Run every test, not only the failed ones.")
    order = switch("Replay what the failed worker ran, in its order.")
    trust = switch("Also use the record's own package sources, variables and arguments.")
    python = value("Use this Python in place of the recorded version.")
    simulate = value("Simulate this TPU type in place of the recorded one.")


class _ReproOptions(_RecordOptions, LibtpuOption):
    pass


def _repro(options: _ReproOptions) -> None:
    from accelci import config
    from accelci.jobs.repro import ReproRequest, repro

    request = ReproRequest(
        name=options.name,
        everything=options.all,
        order=options.order,
        trust=options.trust,
        python=options.python,
        simulate=options.simulate,
        pytest_args=options.rest,
        no_libtpu=options.libtpu_absence,
    )
    repro(config.load(), Path(options.record), request)


class _RangeOptions(Options):
    package = value_with_default(
        "nightly", "jax, jaxlib, libtpu, or nightly (default) for all of them by date."
    )
    good = value("A version or date with which the tests pass. It may be the newer end.")
    bad = value("A version or date with which they fail.")
    flavor = value(
        "What decides the other packages (default: nightly for dates, else pypi_latest)."
    )


class _TrialPythonOption(Options):
    python = value("The Python to use: a version or a path.")


class _RestartOption(Options):
    restart = switch("Forget the outcomes of an earlier bisect with the same arguments.")


class _BisectOptions(
    _RangeOptions,
    AcceleratorOption,
    _TrialPythonOption,
    DeviceOptions,
    _RestartOption,
    SuiteOption,
    LibtpuOption,
):
    pass


def _bisect(options: _BisectOptions) -> None:
    from accelci import config
    from accelci.jobs.bisect import bisect
    from accelci.jobs.bisect_state import Question

    if options.good is None or options.bad is None:
        raise UsageError("bisect needs both ends: --good and --bad.")
    project = config.load().with_suite(options.suite)
    packages = Literal["jax", "jaxlib", "libtpu", "nightly"]
    package = config.values.convert(packages, options.package, "--package")
    question = Question(
        package,
        options.good,
        options.bad,
        options.flavor or ("nightly" if package == "nightly" else "pypi_latest"),
        project.accelerator(options.accelerator),
        options.python,
        options.for_run(),
    )
    bisect(project, question, options.restart)


COMMANDS: list[Command[Any]] = [
    Command(
        "repro",
        "Rerun a record's failures from its lock.",
        _ReproOptions,
        _repro,
        Rest.PYTEST_ARGUMENTS,
    ),
    Command(
        "bisect", "Find where tests change outcome.", _BisectOptions, _bisect, Rest.PYTEST_ARGUMENTS
    ),
]
