"""Choose what a record stores for `repro`, and what is safe to reuse from an untrusted one."""

import dataclasses
import fnmatch
import json
import re
from collections.abc import Iterator, Mapping, Sequence

from accelci import config, redact
from accelci.config.values import key_name
from accelci.records.model import Record
from accelci_pytest.protocol import Outcome

_AFFECTS_RESULTS = re.compile(
    r"(JAX|XLA|LIBTPU|TPU|TF|NCCL|CUDA|OMP|PJRT)_\w+|ENABLE_PJRT_COMPATIBILITY|PYTEST_ADDOPTS"
    r"|PYTHON(HASHSEED|WARNINGS|OPTIMIZE|PATH)|LD_(PRELOAD|LIBRARY_PATH)"
)
# The variables that change how JAX computes. The others describe the machine, or load something.
_PORTABLE = re.compile(r"(JAX|XLA|LIBTPU|TF_CPP|OMP)_\w+|PYTHON(HASHSEED|OPTIMIZE)")
_OF_THE_MACHINE = re.compile(
    r"(TPU|CUDA|NCCL)_\w+|TF_BUILD|JAX_PLATFORMS|ENABLE_PJRT_COMPATIBILITY"
)
_MAY_LOAD_OR_WRITE = re.compile(
    r"dir|path|dump|file|plugin|address|librar|endpoint|/|\\|\.so\b", re.I
)

_SWITCHES = re.compile(
    r"-[xqvls]+|-r\w+|--(strict-(markers|config)|runxfail|doctest-modules|exitfirst|quiet|verbose"
    r"|(no-)?showlocals|no-header|no-summary|full-trace|disable-(pytest-)?warnings|setup-show"
    r"|continue-on-collection-errors)"
)
_WITH_VALUE = ("-k", "-m", "--deselect", "--ignore", "--ignore-glob", "--maxfail", "--tb", "--dist",
               "--import-mode", "--durations", "--randomly-seed", "--hypothesis-seed", "--color",
               "--capture", "--show-capture", "--code-highlight", "--verbosity", "--durations-min",
               "--log-level", "--log-cli-level", "--timeout", "--assert")  # fmt: skip
_SAFE_BUT_AFFECTING_RESULTS = (
    "--runxfail",
    "--import-mode",
    "--randomly-seed",
    "--hypothesis-seed",
    "--log-level",
    "--timeout",
    "--assert",
)

# The settings that can change a test's result, and whether `repro` takes each from the record.
_SETTINGS = {
    "enable_x64": True,
    "multi_device_marker": True,
    "test_timeout": True,
    "auto_multi_device": True,
    "tpu_identity": True,
    "tpu_precision": True,
    "compile_only": True,
    "multi_host": True,
    "cpu_time_limit": True,
    "cpu_devices": True,
    "cuda_version": True,
    "install": False,
    "extras": False,
    "accelerator_extras": False,
    "test_paths": False,
    "working_directory": False,
    "pytest_args": False,
    "before_test": False,
    "compile_check_exempt": False,
    "multi_device_tests": False,
    "fresh_process_files": False,
}


def affects_results(name: str, settings: config.Settings) -> bool:
    return bool(_AFFECTS_RESULTS.fullmatch(name)) or _is_configured(name, settings)


def describes_machine(name: str) -> bool:
    return bool(_OF_THE_MACHINE.fullmatch(name))


def _is_configured(name: str, settings: config.Settings) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in settings.record_env)


def variables(env: Mapping[str, str], settings: config.Settings) -> dict[str, str]:
    public = (name for name in sorted(env) if not redact.is_secret(name, settings.named_secrets))
    wanted = (name for name in public if affects_results(name, settings))
    return {name: " ".join(redact.arguments(env[name].split(" "))) for name in wanted}


def settings_of(settings: config.Settings, flavor: config.Flavor | None) -> dict[str, str]:
    """Return the settings that change a test's result, each as JSON."""
    flavor = flavor or config.Flavor()
    chosen = {key_name(name): getattr(settings, name) for name in _SETTINGS}
    chosen["pytest-args"] = redact.arguments([*settings.pytest_args, *flavor.pytest_args])
    chosen["before-test"] = list(map(redact.arguments, settings.before_test))
    for name, value in (settings.env | flavor.env).items():
        is_secret = redact.is_secret(name, settings.named_secrets)
        chosen[f"env.{name}"] = redact.HIDDEN if is_secret else value
    return {key: redact.urls(json.dumps(value)) for key, value in chosen.items()}


def with_recorded_settings(settings: config.Settings, record: Record) -> config.Settings:
    kinds, changes = config.values.field_types(config.Settings), {}
    if record.simulated and "tpu-identity" not in record.settings:
        # Such a record was made with both off, and its failures may depend on that.
        settings = dataclasses.replace(settings, tpu_identity=False, tpu_precision=False)
    for name, is_replayed in _SETTINGS.items():
        key = key_name(name)
        if is_replayed and key in record.settings:
            try:
                value = json.loads(record.settings[key])
            except ValueError:
                value = record.settings[key]
            changes[name] = config.values.convert(kinds[name], value, f"The record's {key}")
    return dataclasses.replace(settings, **changes)


def environment(
    record: Record, own: Mapping[str, str], settings: config.Settings, trusted: bool
) -> tuple[dict[str, str], list[str]]:
    """Return our environment with the record's variables, and the names that were left out."""
    env = {name: value for name, value in own.items() if not _PORTABLE.fullmatch(name)}
    left_out = []
    for name, value in record.env.items():
        is_safe = _PORTABLE.fullmatch(name) and not _MAY_LOAD_OR_WRITE.search(f"{name}={value}")
        if describes_machine(name) or own.get(name) == value == env.get(name):
            continue
        if name.isidentifier() and (
            trusted or is_safe or own.get(name) == value or _is_configured(name, settings)
        ):
            env[name] = value
        else:
            left_out.append(name)
    return env, left_out


def arguments(args: Sequence[str], trusted: bool) -> tuple[list[str], list[str]]:
    """Split pytest's arguments into those to keep and those to leave out.

    Unless `trusted`, keep only those that select and show tests, since -p can run anything.
    """
    if trusted:
        return list(args), []
    kept: list[str] = []
    left_out: list[str] = []
    for group in _with_their_values(args):
        if _is_safe(group):
            kept += group
        else:
            left_out += group
    return kept, left_out


def arguments_affecting_results(args: Sequence[str]) -> list[str]:
    """Return pytest's arguments without those that only select or show tests, such as -k and -v."""
    return [
        arg
        for group in _with_their_values(args)
        if not _is_safe(group) or group[0].partition("=")[0] in _SAFE_BUT_AFFECTING_RESULTS
        for arg in group
    ]


def _with_their_values(args: Sequence[str]) -> Iterator[list[str]]:
    """Yield each argument, together with the next one if that may be its value."""
    remaining = list(args)
    while remaining:
        group = [flag := remaining.pop(0)]
        takes_next = flag.startswith("-") and "=" not in flag and not _SWITCHES.fullmatch(flag)
        if takes_next and remaining and not remaining[0].startswith("-"):
            group.append(remaining.pop(0))
        yield group


def _is_safe(group: Sequence[str]) -> bool:
    flag = group[0]
    is_path = not re.match(r"[-/~]|$", flag) and ".." not in flag.partition("::")[0].split("/")
    is_option = flag.partition("=")[0] in _WITH_VALUE and (len(group) == 2 or "=" in flag)
    reads_file = group[-1].startswith("@")  # pytest reads further arguments from @FILE.
    return bool(is_path or is_option or _SWITCHES.fullmatch(flag)) and not reads_file


def _selector(test: str) -> str:
    """Return the test's id, or only its module if a secret was redacted from the id."""
    return test.partition("::")[0] if redact.HIDDEN in test else test


def failed_tests(record: Record) -> dict[str, list[str]]:
    """List each phase's failed tests. A module that could not be collected stands for its tests."""
    return {
        phase.name: [
            _selector(t.id) for t in phase.collection_errors + phase.tests if t.outcome.is_bad
        ]
        for phase in record.phases
    }


def tests_that_ran(record: Record) -> dict[str, list[str]] | None:
    """List each phase's tests that were not left out as unchanged. Return None if none ran."""
    ran: dict[str, list[str]] = {
        phase.name: [_selector(t.id) for t in phase.tests if t.outcome is not Outcome.UNCHANGED]
        for phase in record.phases
    }
    return ran if any(ran.values()) else None


def failed_workers_order(record: Record) -> dict[str, list[str]]:
    """List, for each phase, what the first worker to fail ran, up to its last failure."""
    order = failed_tests(record)
    for phase in record.phases:
        if failures := [test for test in phase.tests if test.outcome.is_bad]:
            own = [test.id for test in phase.tests if test.worker == failures[0].worker]
            last = [test.id for test in failures if test.worker == failures[0].worker][-1]
            order[phase.name] = list(map(_selector, own[: own.index(last) + 1]))
    return order
