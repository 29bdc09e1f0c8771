"""The test options, spelled once for both the sessions and the tasks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from accelci import config
from accelci.errors import UsageError
from accelci.testrun.options import Options

TEST_VALUES = ("--simulate", "--tpu", "--workers", "--shard")
TEST_SWITCHES = ("--dry-run", "--no-compile-check", "--no-cache")


def split(
    args: Sequence[str], values: Collection[str], switches: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Take out our options, spelled in full. The rest keeps its order and its quoting."""
    ours: dict[str, Any] = {}
    rest: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        flag, equals, value = arg.partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if arg == "--":
            rest += remaining
        elif arg in switches:
            ours[name] = True
        elif flag in values:
            ours[name] = value if equals else next(remaining, "")
            if not ours[name] or ours[name].startswith("--"):
                raise UsageError(f"{flag} needs a value.")
        else:
            rest.append(arg)
    return ours, rest


def test_options(given: Mapping[str, Any], pytest_args: Sequence[str]) -> Options:
    workers = given.get("workers")
    return Options(
        simulate=given.get("simulate"),
        tpu=given.get("tpu"),
        workers=None if workers is None else config.parse_count(workers, "--workers"),
        shard=given.get("shard"),
        compile_check=not given.get("no_compile_check"),
        cache=not given.get("no_cache"),
        dry_run=bool(given.get("dry_run")),
        pytest_args=tuple(pytest_args),
    )
