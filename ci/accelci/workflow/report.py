"""Write the records of a matrix as one Markdown page."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from accelci import markdown
from accelci.records.attempts import newest_attempts
from accelci.records.limits import too_few_kernels, too_many_skips
from accelci.records.model import (
    Record,
    RunStatus,
    describe_counts,
    describe_unchanged,
    libtpu_version,
)
from accelci_pytest.protocol import Outcome

MAX_LISTED_TESTS = 200
_RAN = (Outcome.FAILED, Outcome.ERROR, Outcome.PASSED, Outcome.XPASSED, Outcome.FLAKY)


def _hardware(record: Record) -> str:
    kind = record.hardware.type if record.hardware else ""
    return f"simulated {kind}" if record.simulated else kind


def _hardware_and_level(record: Record) -> str:
    return _hardware(record) + record.level_text


def _python(record: Record) -> str:
    return "Python " + (record.python or "").rpartition(".")[0]


def _channel(record: Record) -> str:
    return "nightly" if ".dev" in record.packages.get("jaxlib", "") else "releases"


# What may set failing jobs apart from passing ones, from the broadest to the narrowest.
_AXES: tuple[Callable[[Record], str], ...] = (
    _channel,
    lambda r: r.flavor or r.name,
    _hardware,
    _hardware_and_level,
    _python,
    lambda r: f"suite {r.suite}",
)


def diagnosis(failing: Sequence[Record], passing: Sequence[Record]) -> str:
    if not passing:
        return "fails everywhere" if len(failing) > 1 else "fails in the only job that ran it"
    for axis in _AXES:
        values = set(map(axis, failing))
        if values.isdisjoint(map(axis, passing)):
            return f"fails only on {' and '.join(sorted(values))}"
    return f"fails in {len(failing)} of {len(failing) + len(passing)} jobs"


def differences(before: Record, after: Record) -> Iterator[tuple[str, str, str]]:
    def facts(record: Record) -> Mapping[str, object]:
        return {
            "commit": record.commit,
            "uncommitted changes": record.dirty,
            "python": record.python,
            "platform": record.platform,
            "hardware": _hardware(record),
            "level": record.level,
            "flavor": record.flavor,
            "suite": record.suite,
            "pytest arguments": " ".join(record.pytest_args),
            **record.packages,
            **{f"setting {key}": value for key, value in record.settings.items()},
            **{f"${name}": value for name, value in record.env.items()},
        }

    old, new = facts(before), facts(after)
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield key, _shown(old.get(key)), _shown(new.get(key))


def _shown(value: object) -> str:
    return "-" if value in (None, "") else str(value)


def shard_groups(records: Sequence[Record]) -> dict[str, list[Record]]:
    """Group the records of shards into jobs, by title, hardware and Python."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.shard:
            job = ", ".join((record.title, _hardware(record), _python(record)))
            groups.setdefault(job, []).append(record)
    return groups


def shard_problems(records: Sequence[Record]) -> Iterator[str]:
    for job, group in shard_groups(records).items():
        is_a_pair = len(records) == len(group) == 2 and group[0].shard == group[1].shard
        if is_a_pair and {r.status for r in group} == {RunStatus.PASSED, RunStatus.FAILED}:
            return  # One shard's green and red run, given for comparison.
        yield from problems_of_shards(job, newest_attempts(group))


def problems_of_shards(job: str, group: Sequence[Record]) -> Iterator[str]:
    """Check that a job's shards together ran each test once, and kept the job's limits."""
    if problem := too_many_skips(*_skipped_and_all(group), min(r.max_skipped for r in group)):
        yield f"{job}, over its shards: {problem}"
    if all(record.status is RunStatus.PASSED and not record.counts for record in group):
        yield f"{job}: no test ran in any shard. Check the paths, -k, -m and test-paths."
    checks = [record.compile_check for record in group if record.compile_check]
    if checks and (problem := too_few_kernels(checks)):
        yield f"{job}: {problem}"
    shards = sorted(record.shard or "" for record in group)
    if shards != sorted(f"{number + 1}/{len(group)}" for number in range(len(group))):
        count = shards[0].partition("/")[2]
        yield f"{job}: has shards {', '.join(shards)}, and needs each of {count} once."
    splits = {(phase.name, phase.split) for r in group for phase in r.phases if phase.split}
    if len(splits) > len({name for name, _ in splits}):
        yield (
            f"{job}: the shards disagree on the tests or their timings, "
            "so a test may have run twice or not at all."
        )


def _skipped_and_all(shards: Sequence[Record]) -> tuple[int, int]:
    """Count skipped and all tests. A skipped module is in every shard, but counts once."""
    skipped, others = set[int](), 0
    for record in shards:
        results = record.results
        skipped.update(hash(result.id) for result in results if result.was_skipped)
        others += sum(not result.was_skipped for result in results)
    return len(skipped), len(skipped) + others


def page(records: Sequence[Record], of_shards: Sequence[str] = ()) -> str:
    header = ("Job", "Session", "Hardware", "Python", "jaxlib", "libtpu", "Result", "Tests")
    rows = [
        (
            number,
            f"{r.title} {r.shard or ''}",
            _hardware_and_level(r),
            r.python or "",
            r.packages.get("jaxlib", ""),
            libtpu_version(r.packages) or "",
            r.verdict,
            describe_counts(r.counts) if r.counts else (r.error or "").partition("\n")[0],
        )
        for number, r in enumerate(records, 1)
    ]
    simulations = [record.simulation for record in records if record.simulation]
    absences = dict.fromkeys(each.without_libtpu for each in simulations)
    notes = dict.fromkeys(each.subprocess_note for each in simulations)
    parts = ["## Jobs", markdown.table(header, rows)]
    parts += [markdown.text(note) for note in (*absences, *notes) if note]
    if left_out := describe_unchanged(records):
        parts += ["## Unchanged tests", markdown.text(left_out)]
    parts += [*_failures(records), *_never_ran(records)]
    if of_shards:
        parts += ["## Shards", markdown.bullets(of_shards)]
    green = [record for record in records if record.status is RunStatus.PASSED]
    red = [record for record in records if record.status is RunStatus.FAILED]
    if len(records) == 2 and green and red:
        changes = list(differences(green[0], red[0]))
        table = markdown.table(("What", "Green", "Red"), changes)
        parts += ["## What changed", table if changes else "Nothing that accelci records."]
    return "\n\n".join(parts) + "\n"


def _failures(records: Sequence[Record]) -> Iterator[str]:
    listed, count = _first_few((test.id, "") for record in records for test in record.failures)
    if not listed:
        return
    outcomes = []
    for record in records:
        tests = record.tests
        # A module counts as passed in a job that ran its tests, as it must have imported there.
        own = {test.id.partition("::")[0]: Outcome.PASSED for test in tests}
        own |= {test.id: test.outcome for test in tests + record.failures}
        outcomes.append({test: own[test] for test in listed if test in own})
    rows = []
    for test in listed:
        ran = [(r, o[test]) for r, o in zip(records, outcomes, strict=True) if o.get(test) in _RAN]
        failing = [record for record, outcome in ran if outcome.is_bad]
        passing = [record for record, outcome in ran if not outcome.is_bad]
        rows.append((test, diagnosis(failing, passing), *(o.get(test, "-") for o in outcomes)))
    yield "## Failures"
    yield markdown.table(("Test", "Verdict", *(f"Job {n + 1}" for n in range(len(records)))), rows)
    if count > len(listed):
        yield f"And {count - len(listed)} more."


def _never_ran(records: Sequence[Record]) -> Iterator[str]:
    ran: set[int] = set()  # Hashes, since the ids would take three times the memory.
    for result in (result for record in records for result in record.results):
        if "::" in result.id:
            ran.add(hash(result.id.partition("::")[0]))
        if not result.was_skipped and result.outcome is not Outcome.UNFINISHED:
            ran.add(hash(result.id))
    reasons, count = _first_few(
        (result.id, result.skip_reason or "")
        for record in records
        for result in record.results
        if result.was_skipped and hash(result.id) not in ran
    )
    if reasons:
        yield "## Tests that ran in no job"
        yield markdown.table(("Test", "Reason"), list(reasons.items()))
    if count > len(reasons):
        yield f"And {count - len(reasons)} more."


def _first_few(tests: Iterable[tuple[str, str]]) -> tuple[dict[str, str], int]:
    """Return the first tests by id, each with its note, and how many distinct ones there are."""
    first, seen = dict[str, str](), set[int]()
    for name, note in tests:
        first[name] = note
        seen.add(hash(name))
        if len(first) > 10 * MAX_LISTED_TESTS:
            first = dict(heapq.nsmallest(MAX_LISTED_TESTS, first.items()))
    return dict(heapq.nsmallest(MAX_LISTED_TESTS, first.items())), len(seen)
