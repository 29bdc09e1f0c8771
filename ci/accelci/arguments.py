"""Options, spelled once for both the sessions and the tasks."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accelci import config
from accelci.errors import UsageError
from accelci.testrun.options import SuiteOptions

if TYPE_CHECKING:
    from accelci.jobs.venv import VenvRequest

TEST_VALUES = ("--simulate", "--tpu", "--workers", "--shard")
VENV_VALUES, VENV_SWITCHES = ("--lock", "--as-of"), ("--locked",)
TEST_SWITCHES = ("--dry-run", "--no-compile-check", "--no-cache")
_REPEATABLE = ("--step",)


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
            value = value if equals else next(remaining, "")
            if not value or value.startswith("--"):
                raise UsageError(f"{flag} needs a value.")
            ours[name] = [*ours.get(name, ()), value] if flag in _REPEATABLE else value
        else:
            rest.append(arg)
    return ours, rest


def venv_request(
    flavor: str | None, given: Mapping[str, Any], folder: Path | str, keep_installed: bool = False
) -> "VenvRequest | None":
    deciding = given.keys() & {"lock", "locked", "as_of"}
    if len(deciding) > 1:
        raise UsageError("--lock, --locked and --as-of each decide the versions. Give one of them.")
    if flavor is None:
        if deciding:
            raise UsageError("There are no versions to decide: the cluster has no `flavor`.")
        return None
    from accelci.flavors import lockfile
    from accelci.jobs.venv import VenvRequest

    return VenvRequest(
        flavor,
        # Read now: it may be the last run's lock.txt, which this run clears.
        lock=lockfile.read(Path(folder, given["lock"])) if "lock" in given else None,
        lock_name=given.get("lock", ""),
        locked="locked" in given,
        as_of=config.parse_date(given["as_of"], "--as-of") if "as_of" in given else None,
        keep_installed=keep_installed,
    )


def test_options(given: Mapping[str, Any], pytest_args: Sequence[str]) -> SuiteOptions:
    workers = given.get("workers")
    return SuiteOptions(
        simulate=given.get("simulate"),
        tpu=given.get("tpu"),
        workers=None if workers is None else config.parse_count(workers, "--workers"),
        shard=given.get("shard"),
        compile_check=not given.get("no_compile_check"),
        cache=not given.get("no_cache"),
        dry_run=bool(given.get("dry_run")),
        pytest_args=tuple(pytest_args),
    )
