"""One job's run over all of its shards, and the environment that its tests had."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci.records import replay
from accelci.records.attempts import newest_attempts
from accelci.records.limits import too_few_shards
from accelci.records.model import Record, RunStatus, TestResult


def environment_of(record: Record) -> dict[str, object]:
    """Return all but the project's code that can change a test's result, each under its name."""
    simulation, hardware = record.simulation, record.hardware
    # A local package's version may change with every commit, and fingerprints see its code.
    packages = {n: v for n, v in record.packages.items() if n not in record.local_packages}
    return {
        "TPU type": hardware and (hardware.type, hardware.devices, hardware.simulated),
        "level": record.level,
        "Python": (record.python, record.platform),
        "lock": record.lock,
        **{f"version of {name}": version for name, version in packages.items()},
        "build of libtpu": record.libtpu_build,
        "version of accelci": record.accelci,
        "runner": record.runner_digest,
        "simulation": simulation and (simulation.compile_only, list(simulation.parts_off)),
        **{f"setting {key}": value for key, value in record.settings.items()},
        **{f"value of ${n}": v for n, v in record.env.items() if not replay.is_the_machines(n)},
        # Those that only choose or show tests, such as -k and -v, are left out.
        "list of pytest arguments": replay.arguments(record.pytest_args, trusted=False)[1],
    }


def first_difference(before: Record, after: Record) -> str | None:
    old, new = environment_of(before), environment_of(after)
    return next(
        (f"the {name} differs" for name in old | new if old.get(name) != new.get(name)), None
    )


@dataclass(frozen=True)
class JobRun:
    shards: Sequence[Record]

    @property
    def title(self) -> str:
        return self.shards[0].title

    @functools.cached_property
    def results(self) -> Mapping[str, TestResult]:
        """A module that gave no tests has a result, and so has a test that never started."""
        results = {result.id: result for record in self.shards for result in record.results}
        phases = (phase for record in self.shards for phase in record.phases)
        unstarted = (name for phase in phases for name in phase.not_run)
        return {
            name: TestResult(name, no_fingerprint="it did not run") for name in unstarted
        } | results

    @property
    def shortfall(self) -> str | None:
        """Say why the run may have more tests than it lists, if it may."""
        for record in self.shards:
            has_ended = record.status in (RunStatus.PASSED, RunStatus.FAILED)
            if not (has_ended and record.phases) or any(p.problems for p in record.phases):
                return f"did not get through its tests ({record.error or record.status})"
        return too_few_shards(self.shards)

    @property
    def difference_between_shards(self) -> str | None:
        return next(filter(None, (first_difference(self.shards[0], r) for r in self.shards)), None)

    def difference_from(self, base: "JobRun") -> str | None:
        """Every shard of both runs must have had one environment."""
        between_runs = first_difference(base.shards[0], self.shards[0])
        return between_runs or base.difference_between_shards or self.difference_between_shards


def identity(record: Record) -> tuple[object, ...]:
    """Return what the shards of a job share, and what it has at every commit."""
    python = (record.python or "").rpartition(".")[0]
    return record.name, record.suite, record.hardware and record.hardware.type, python


def of_records(records: Sequence[Record]) -> list[JobRun]:
    """Group the runs of tests. If some are simulated, only those count, as they alone can tell."""
    runs = [record for record in newest_attempts(records) if not (record.build or record.cluster)]
    groups: dict[object, list[Record]] = {}
    for number, record in enumerate([run for run in runs if run.simulated] or runs):
        groups.setdefault(identity(record) if record.shard else number, []).append(record)
    return list(map(JobRun, groups.values()))
