"""The command that shows what programs cost on a TPU."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelci.commands.declaration import Command, Options, Rest, switch, value
from accelci.commands.shared import JsonOption, LibtpuOption, SuiteOption, VersionOptions
from accelci.errors import UsageError

if TYPE_CHECKING:
    from accelci import config
    from accelci.jobs.cost_since import SinceRequest


class _OutputOptions(JsonOption):
    markdown = switch("Print Markdown.")
    max_increase = value("Exit 1 if an estimate has risen by more than this per cent.")
    since = value("Run the tests of this commit and of the working tree, and compare them.")


class _SimulationOptions(Options):
    flavor = value("With --since, the flavor of both runs (default: pypi_latest).")
    python = value("With --since, the Python of their venv: a version or a path.")
    simulate = value("With --since, the TPU type to simulate.")
    workers = value("With --since, the workers for the single-device tests.")
    compile_only = switch("With --since, run no kernel and no heavy program on the CPU.")


class _SinceOptions(_SimulationOptions, SuiteOption, VersionOptions, LibtpuOption):
    def request(self, ref: str) -> "SinceRequest":
        from accelci import config
        from accelci.jobs.cost_since import SinceRequest
        from accelci.testrun.options import RunOptions

        versions = self.for_venv(self.flavor or "pypi_latest", Path())
        assert versions is not None
        options = RunOptions(
            simulate=self.simulate,
            workers=None if self.workers is None else config.parse_count(self.workers, "--workers"),
            compile_only=self.compile_only,
            no_libtpu=self.libtpu_absence,
            pytest_args=tuple(self.rest),
        )
        return SinceRequest(ref, self.python, versions, options)


class _CostOptions(_OutputOptions, _SinceOptions):
    def limits(self, project: "config.Project") -> "config.Cost":
        from accelci import config

        if self.max_increase is None:
            return project.settings.cost
        try:
            percent = float(self.max_increase.removesuffix("%"))
        except ValueError:
            got = repr(self.max_increase)
            raise UsageError(
                f"--max-increase: expected a per cent such as 5, but got {got}."
            ) from None
        return config.values.with_flags(project.settings.cost, {"max_increase": percent})


def _cost(options: _CostOptions) -> None:
    from accelci import config
    from accelci.jobs import cost

    if options.json and options.markdown:
        raise UsageError("--json and --markdown each choose the output. Give one of them.")
    if options.json:
        output = cost.OutputFormat.JSON
    elif options.markdown:
        output = cost.OutputFormat.MARKDOWN
    else:
        output = cost.OutputFormat.TEXT
    project = config.load()
    limits = options.limits(project)
    if options.since is not None:
        from accelci.jobs.cost_since import run_both

        project = project.with_suite(options.suite)
        base, head, failure = run_both(project, options.request(options.since))
        cost.compare(base, head, limits, output)
        if failure:
            raise failure
    elif flags := [each.flag for each in _SinceOptions.declared() if options.given.get(each.name)]:
        raise UsageError(f"{flags[0]} is for --since. It has no effect on existing records.")
    elif len(options.rest) == 2:
        cost.compare(Path(options.rest[0]), Path(options.rest[1]), limits, output)
    elif len(options.rest) == 1 and options.max_increase is None:
        cost.show(Path(options.rest[0]), output)
    else:
        raise UsageError(
            "Give one record to see its programs. To compare, give a base and a head, or --since."
        )


COMMANDS: list[Command[Any]] = [
    Command(
        "cost",
        "Show what a RECORD's programs cost on a TPU, or the change from BASE to HEAD.",
        _CostOptions,
        _cost,
        Rest.MORE_PATHS,
    )
]
