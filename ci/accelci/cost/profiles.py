"""Turn records into profiles: the programs of one job, over all of its shards."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from accelci.cost import metrics
from accelci.errors import UsageError
from accelci.records.attempts import newest_attempts
from accelci.records.cost import TinyOperations
from accelci.records.limits import too_few_shards
from accelci.records.model import Record, RunStatus, libtpu_version
from accelci_pytest.protocol import Figures, Function, LevelName

NEAR_THE_LIMIT = 0.8

# For each function, how often a program with each set of figures was compiled.
Usage = dict[Function, Counter[Figures]]


class UsedProgram(NamedTuple):
    function: Function
    figures: Figures
    users: list[str]

    @property
    def is_near_the_limit(self) -> bool:
        return self.figures.hbm >= NEAR_THE_LIMIT * self.figures.hbm_limit


@dataclass(frozen=True)
class Profile:
    records: Sequence[Record]
    usage: dict[str, Usage]  # The keys are tests, shared fixtures and modules.
    tiny: dict[str, TinyOperations]

    @property
    def title(self) -> str:
        return f"{self.records[0].title} on a simulated {self.toolchain['TPU type']}"

    @property
    def users(self) -> set[str]:
        return {*self.usage, *self.tiny}

    @property
    def level(self) -> LevelName:
        return _level(self.records[0])

    @property
    def sources(self) -> dict[str, str]:
        return metrics.SOURCES[self.level]

    @property
    def identity(self) -> str:
        """Return a digest that is the same for each run of this job."""
        return hashlib.sha256(repr(_job(self.records[0])).encode()).hexdigest()[:16]

    @property
    def toolchain(self) -> dict[str, str]:
        record = self.records[0]
        libtpu = libtpu_version(record.packages) if self.level is LevelName.COMPILER else None
        return {
            "TPU type": record.hardware.type if record.hardware else "none",
            "jax": record.packages.get("jax", "none"),
            "jaxlib": record.packages.get("jaxlib", "none"),
            "libtpu": libtpu or "none",
        }

    @property
    def shortfall(self) -> str | None:
        """Return why the profile may lack programs, or None."""
        if any(record.status is not RunStatus.PASSED for record in self.records):
            return "has not passed"
        return too_few_shards(self.records)

    def programs(self) -> list[UsedProgram]:
        """List the distinct programs, the most expensive first: by time, then by FLOPs."""
        users: dict[tuple[Function, Figures], list[str]] = {}
        for user, usage in self.usage.items():
            for function, counts in usage.items():
                for figures in counts:
                    users.setdefault((function, figures), []).append(user)
        programs = [UsedProgram(*program, each) for program, each in users.items()]
        return sorted(programs, key=lambda p: _expense(p.figures), reverse=True)


def _expense(figures: Figures) -> tuple[int, int, Figures]:
    return figures.nanoseconds, figures.flops, figures


def _level(record: Record) -> LevelName:
    return record.level or LevelName.COMPILER  # An older record's figures are libtpu's.


def _tpu(record: Record) -> str:
    return record.hardware.type if record.hardware else ""


# The keys that match jobs, from the strictest to the loosest.
_JOB_KEYS: tuple[Callable[[Record], object], ...] = (
    lambda r: (r.name, r.suite, _tpu(r), r.python_minor),
    lambda r: (r.flavor, r.suite, _tpu(r)),
    lambda r: (r.suite, _tpu(r)),
)


def _job(record: Record) -> object:
    return _JOB_KEYS[0](record), str(_level(record))


def of_records(records: Sequence[Record]) -> list[Profile]:
    jobs: dict[object, list[Record]] = {}
    for record in newest_attempts(records):
        if record.cost is not None:
            jobs.setdefault(_job(record), []).append(record)
    return [Profile(job, _usage(job), _tiny(job)) for job in jobs.values()]


def why_none(records: Sequence[Record]) -> str:
    record = next((each for each in records if each.simulated), None)
    if record is None:
        return "only a simulated run of tests keeps them. Run `test.tpu --simulate TYPE`."
    if record.compile_check and record.compile_check.off:
        return f"the compile check was off ({record.compile_check.off})."
    if record.compile_check and record.compile_check.compiler_failure:
        return f"{record.compile_check.compiler_failure}. Run it again with --no-libtpu."
    return "the run ended early, had `cost.keep = false`, or is of an older accelci. Run it again."


def _usage(records: Sequence[Record]) -> dict[str, Usage]:
    result: dict[str, Usage] = {}
    for record in records:
        cost = record.cost
        assert cost is not None
        try:
            programs = [(cost.functions[a], cost.figures[b]) for a, b in cost.programs]
            for user, numbers in cost.uses.items():
                usage, repeats = result.setdefault(user, {}), dict(cost.repeats.get(user, ()))
                for number in numbers:
                    function, figures = programs[number]
                    usage.setdefault(function, Counter())[figures] = repeats.get(number, 1)
        except IndexError:
            raise UsageError(
                f"The cost figures of {record.title} are damaged. Run it again."
            ) from None
    return result


def _tiny(records: Sequence[Record]) -> dict[str, TinyOperations]:
    return {user: sums for r in records if r.cost for user, sums in r.cost.tiny.items()}


def paired(
    bases: Sequence[Profile], heads: Sequence[Profile]
) -> Iterator[tuple[Profile | None, Profile]]:
    """Yield (base, head) for each job of the head. The base is the newest of the best matches.

    A base of another level is yielded only if there is no other, so that the caller can say why.
    """
    bases = sorted(bases, key=lambda base: base.records[0].started, reverse=True)
    for head in heads:
        alike = [
            base
            for key in _JOB_KEYS
            for base in bases
            if key(base.records[0]) == key(head.records[0])
        ]
        yield min(alike, key=lambda base: base.level is not head.level, default=None), head


def why_not_comparable(base: Profile, head: Profile) -> str | None:
    if base.level is head.level:
        return None
    return (
        f"the base ran at the {base.level} level and the head at the {head.level} level, whose "
        "figures come from different sources"
    )
