"""One job's run over all of its shards, and the environment that its tests had."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci.records import replay
from accelci.records.attempts import newest_attempts
from accelci.records.limits import too_few_shards
from accelci.records.model import Record, RunStatus, TestResult


def environment_of(record: Record) -> dict[str, object]:
    """Return, by name, everything except the project's code that can change a test's result."""
    simulation, hardware = record.simulation, record.hardware
    # A local package's version may change with every commit, and fingerprints cover its code.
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
        **{f"value of ${n}": v for n, v in record.env.items() if not replay.describes_machine(n)},
        "list of pytest arguments": replay.arguments_affecting_results(record.pytest_args),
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
        """Map ids to results, including modules with an outcome and tests that never started."""
        results = {result.id: result for record in self.shards for result in record.results}
        phases = (phase for record in self.shards for phase in record.phases)
        not_run = (name for phase in phases for name in phase.not_run)
        unstarted = {name: TestResult(name, no_fingerprint="it did not run") for name in not_run}
        return unstarted | results

    @property
    def shortfall(self) -> str | None:
        """Return why the run's list of tests may be incomplete, or None."""
        for record in self.shards:
            has_ended = record.status in (RunStatus.PASSED, RunStatus.FAILED)
            if not (has_ended and record.phases) or any(p.problems for p in record.phases):
                return f"did not get through its tests ({record.error or record.status})"
        return too_few_shards(self.shards)

    @property
    def difference_between_shards(self) -> str | None:
        return next(filter(None, (first_difference(self.shards[0], r) for r in self.shards)), None)

    def difference_from(self, base: "JobRun") -> str | None:
        """Describe the first difference in environment among all the shards of both runs."""
        between_runs = first_difference(base.shards[0], self.shards[0])
        return between_runs or base.difference_between_shards or self.difference_between_shards


def identity(record: Record) -> tuple[object, ...]:
    """Return a key for the record's job that is the same across shards and commits."""
    return record.name, record.suite, record.hardware and record.hardware.type, record.python_minor


def of_records(records: Sequence[Record]) -> list[JobRun]:
    """Group test runs by job. If any are simulated, use only those, which have fingerprints."""
    runs = [record for record in newest_attempts(records) if not (record.build or record.cluster)]
    groups: dict[object, list[Record]] = {}
    for number, record in enumerate([run for run in runs if run.simulated] or runs):
        groups.setdefault(identity(record) if record.shard else number, []).append(record)
    return list(map(JobRun, groups.values()))
