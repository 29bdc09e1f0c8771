"""Print the tests that a change can affect."""

import json
from collections import Counter
from pathlib import Path

from accelci import log
from accelci.changes import comparison, job_run
from accelci.errors import Unavailable, UsageError
from accelci.records import storage

JSON_VERSION = 1


def _runs(path: Path) -> list[job_run.JobRun]:
    if not (runs := job_run.of_records(storage.read_all(path))):
        raise UsageError(f"{path} has no run of tests. Give a simulated run's artifacts.")
    tests = [test for run in runs for record in run.shards for test in record.tests]
    if tests and not any(test.fingerprint or test.no_fingerprint for test in tests):
        log.warning(
            f"{path} has no fingerprints, so every test counts. A simulated run keeps them with "
            "fingerprints = true."
        )
    return runs


def show(base: Path, head: Path, as_json: bool) -> None:
    bases, heads = _runs(base), _runs(head)
    for run in heads:
        if run.shortfall:
            raise Unavailable(
                f"{run.title} in {head} {run.shortfall}, so a changed test may be missing from it. "
                "Give a whole run."
            )
    for run in filter(lambda each: each.shortfall, bases):
        log.warning(f"{run.title} in {base} {run.shortfall}, so some tests may seem new.")
    changed = comparison.of_jobs(bases, heads)
    total = len({name for run in heads for name in run.results})
    if as_json:
        tests = [test._asdict() for test in changed]
        print(json.dumps({"version": JSON_VERSION, "total": total, "changed": tests}, indent=1))
    elif changed:
        log.result("\n".join(test.id for test in changed))
    kinds = Counter(
        test.reason if test.kind is comparison.ChangeKind.OTHER_ENVIRONMENT else test.kind
        for test in changed
    )
    why = ", ".join(f"{kind}: {count}" for kind, count in sorted(kinds.items()))
    log.remark(f"{len(changed)} of {total} tests have changed{f' ({why})' if why else ''}.")
