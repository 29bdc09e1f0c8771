"""Commands that examine a project, its binaries and the machine."""

from pathlib import Path
from typing import Any

from accelci.commands.declaration import (
    Command,
    Options,
    Rest,
    positional,
    repeated,
    switch,
    value,
    value_with_default,
)
from accelci.commands.shared import AcceleratorOption, AsOfOption, JsonOption


class _FlavorOption(Options):
    flavor = value_with_default("pypi_latest", "The flavor to resolve (default: pypi_latest).")


class _LockPythonOption(Options):
    python = value("The Python to resolve for: a version or a path.")


class _LockOptions(_FlavorOption, AcceleratorOption, _LockPythonOption, AsOfOption):
    output = value("Write here instead of requirements/, where --locked looks.")
    no_libtpu = switch("Leave libtpu out. The lock then serves simulated runs alone.")


def _lock(options: _LockOptions) -> None:
    from accelci import config
    from accelci.jobs.venv import write_lock

    project = config.load()
    write_lock(
        project,
        options.flavor,
        project.accelerator(options.accelerator),
        options.python,
        None if options.as_of is None else config.parse_date(options.as_of, "--as-of"),
        None if options.output is None else Path(options.output),
        has_libtpu=not options.no_libtpu,
    )


def _doctor(options: JsonOption) -> None:
    from accelci import config
    from accelci.jobs.doctor import doctor

    doctor(config.load(), options.json)


def _schema(_: Options) -> None:
    from accelci import config

    print(Path(config.__file__).with_name("accelci.schema.json").read_text("utf-8"), end="")


class _LinkageOptions(Options):
    path = positional(
        "A binary, folder, quoted glob, wheel or static archive. Under invoke, more go after --."
    )
    mode = value("static, dynamic (or dlopen) or shared. Without it, only report.")
    cuda_major = value("Fail on a runtime of another major version.")
    include = repeated("Judge only files that match this glob. Repeatable.")
    exclude = repeated("Leave out files that match this glob. Repeatable.")
    allow_symbol = repeated("Accept undefined symbols that match this glob. Repeatable.")
    library_path = repeated("Look for dependencies here before LD_LIBRARY_PATH. Repeatable.")
    strict = switch("Exit 3 when a dependency cannot be found.")


class _CheckOptions(_LinkageOptions, JsonOption):
    pass


def _check_linkage(options: _CheckOptions) -> None:
    from accelci.cudart.collect import Filter
    from accelci.jobs import linkage

    rules = linkage.rules(options.mode, options.cuda_major, options.allow_symbol, options.strict)
    paths, selection = [options.path, *options.rest], Filter(options.include, options.exclude)
    linkage.check_paths(paths, rules, selection, options.library_path, options.json)


COMMANDS: list[Command[Any]] = [
    Command("lock", "Write a flavor's hashed lock.", _LockOptions, _lock),
    Command(
        "doctor",
        "Show the hardware, who holds it, and the settings in effect.",
        JsonOption,
        _doctor,
    ),
    Command("schema", "Print the JSON schema of config, for an editor.", Options, _schema),
    Command(
        "cudart.check",
        "Check how binaries are linked to the CUDA runtime.",
        _CheckOptions,
        _check_linkage,
        Rest.MORE_PATHS,
    ),
]
