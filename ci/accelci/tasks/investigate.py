"""repro and bisect."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from accelci.errors import UsageError
from accelci.tasks.command import command


@command(
    "repro",
    record="A run.json, its folder or the artifact's zip.",
    name="Which run, if there are several.",
    all="Run every test, not only the failed ones.",
    order="Replay what the failed worker ran, in its order.",
    trust="Also use the record's own package sources, variables and arguments.",
    python="Use this Python in place of the recorded version.",
    simulate="Simulate this TPU type in place of the recorded one.",
)
def repro(
    record: str,
    name: str | None = None,
    all: bool = False,
    order: bool = False,
    trust: bool = False,
    python: str | None = None,
    simulate: str | None = None,
    rest: Sequence[str] = (),
) -> None:
    """Rerun a record's failures from its lock. Arguments after -- go to pytest."""
    from accelci import config
    from accelci.jobs import repro as job

    wishes = job.ReproRequest(name, all, order, trust, python, simulate, rest)
    job.repro(config.load(), Path(record), wishes)


@command(
    "bisect",
    package="jax, jaxlib, libtpu, or nightly (default) for all of them by date.",
    good="A version or date with which the tests pass. It may be the newer end.",
    bad="A version or date with which they fail.",
    flavor="What decides the other packages (default: nightly for dates, else pypi_latest).",
    accelerator="tpu, cuda or cpu (default: the first in `accelerators`).",
    python="The Python to use: a version or a path.",
    simulate="Run on CPU devices shaped like this TPU type.",
    tpu="Fail unless the host has this TPU type.",
    workers="Use this many workers.",
    restart="Forget the outcomes of an earlier, equal bisect.",
)
def bisect(
    package: str = "nightly",
    good: str | None = None,
    bad: str | None = None,
    flavor: str | None = None,
    accelerator: str | None = None,
    python: str | None = None,
    simulate: str | None = None,
    tpu: str | None = None,
    workers: str | None = None,
    restart: bool = False,
    rest: Sequence[str] = (),
) -> None:
    """Find where tests change outcome. Arguments after -- go to pytest."""
    from accelci import arguments, config
    from accelci.jobs import bisect as job

    if good is None or bad is None:
        raise UsageError("bisect needs both ends: --good and --bad.")
    project = config.load()
    package = config.values.convert(
        Literal["jax", "jaxlib", "libtpu", "nightly"], package, "--package"
    )
    question = job.Question(
        package,
        good,
        bad,
        flavor or ("nightly" if package == "nightly" else "pypi_latest"),
        project.accelerator(accelerator),
        python,
        arguments.test_options({"simulate": simulate, "tpu": tpu, "workers": workers}, rest),
    )
    job.bisect(project, question, restart)


COMMANDS = (repro, bisect)
