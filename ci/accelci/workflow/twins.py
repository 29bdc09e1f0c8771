"""Find the simulated job whose fingerprints stand for each job of an `only-changed` runner."""

from collections.abc import Sequence
from typing import NamedTuple

from accelci import config
from accelci.ci_providers.interface import MatrixJob
from accelci.errors import UsageError
from accelci.hardware import catalog
from accelci.workflow import stages
from accelci.workflow.matrix import MatrixEntry, group_shards


class Twins(NamedTuple):
    """The shards of a hardware job and of its twin. `simulated` is empty if it has no twin."""

    hardware: Sequence[MatrixJob]
    simulated: Sequence[MatrixJob]

    @property
    def title(self) -> str:
        first, *others = self.hardware
        return f"{first.name} and its other shards" if others else first.name


def of_matrix(entries: Sequence[MatrixEntry], settings: config.Settings) -> list[Twins]:
    """Pair each pull-request job of an `only-changed` runner with its simulated twin."""
    if not any(runner.only_changed for runner in settings.runners):
        return []
    of_pull_requests = [entry for entry in entries if "pull-request" in entry.events]
    jobs = group_shards(of_pull_requests, lambda entry: entry.job.shard)
    early = stages.jobs_before_changes(entries, settings)
    simulated = [shards for shards in jobs if shards[0].job.simulate and shards[0].job in early]
    found = []
    for number, runner in enumerate(settings.runners):
        own = [shards for shards in jobs if shards[0].runner is runner and runner.only_changed]
        pairs = []
        for shards in own:
            twin = next((each for each in simulated if _alike(each[0], shards[0])), [])
            pairs.append(Twins(_jobs(shards), _jobs(twin)))
        if pairs and not any(pair.simulated for pair in pairs):
            raise UsageError(
                f"runners[{number}].only-changed needs fingerprints from a simulation of its jobs. "
                f'Add a runner with simulate = "{runner.tpu}" that has the same flavors, suites, '
                "env and pytest-args, and waits for no hardware. Both must run for pull requests, "
                "and for pushes or schedules."
            )
        found += pairs
    return found


def _jobs(entries: Sequence[MatrixEntry]) -> list[MatrixJob]:
    return [entry.job for entry in entries]


def _alike(simulated: MatrixEntry, hardware: MatrixEntry) -> bool:
    def tests_of(entry: MatrixEntry) -> tuple[object, ...]:
        job, runner = entry.job, entry.runner
        tpu = catalog.parse(job.tpu or job.simulate, "").name
        return tpu, job.session, job.suite, job.python, runner.env, runner.pytest_args

    # The base's records come from a full run, so both jobs must share an event of another kind.
    has_a_base = (simulated.events & hardware.events) != {"pull-request"}
    return has_a_base and tests_of(simulated) == tests_of(hardware)
