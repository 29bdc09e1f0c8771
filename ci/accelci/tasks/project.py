"""Tasks about the project and the machine."""

from pathlib import Path

from accelci.tasks.command import command


@command(
    "lock",
    flavor="The flavor to resolve (default: pypi_latest).",
    accelerator="tpu, cuda or cpu (default: the first in `accelerators`).",
    python="The Python to resolve for: a version or a path.",
    as_of="Resolve as on this day, such as 2026-10-01.",
    output="Write here instead of requirements/, where --locked looks.",
)
def lock(
    flavor: str = "pypi_latest",
    accelerator: str | None = None,
    python: str | None = None,
    as_of: str | None = None,
    output: str | None = None,
) -> None:
    """Write a flavor's hashed lock."""
    from accelci import config
    from accelci.jobs.venv import write_lock

    project = config.load()
    write_lock(
        project,
        flavor,
        project.accelerator(accelerator),
        python,
        None if as_of is None else config.parse_date(as_of, "--as-of"),
        None if output is None else Path(output),
    )


@command("doctor", json="Print JSON and nothing else.")
def doctor(json: bool = False) -> None:
    """Show the hardware, who holds it, and the settings in effect."""
    from accelci import config
    from accelci.jobs import doctor as job

    job.doctor(config.load(), json)
