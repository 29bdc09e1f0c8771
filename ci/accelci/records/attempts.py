"""Choose among the records of a job that has run more than once."""

from collections import Counter
from collections.abc import Sequence

from accelci.records.model import Record


def recency(record: Record) -> tuple[int, str]:
    return record.attempt, record.started


def newest_attempts(records: Sequence[Record]) -> list[Record]:
    """Leave out the records of a job that has been run again since."""
    newest = {r.job: r.attempt for r in sorted(records, key=recency) if r.job}
    return [record for record in records if not record.job or record.attempt == newest[record.job]]


def without_repeated(records: Sequence[Record]) -> list[Record]:
    """Leave out earlier attempts, also of the jobs that have no name in a matrix.

    Jobs may look alike in their records. Each needs a later attempt, or all of them still count.
    """
    newest = newest_attempts(records)

    def is_repeated(record: Record) -> bool:
        counts = Counter(r.attempt for r in newest if _what_ran(r) == _what_ran(record))
        return any(counts[n] >= counts[record.attempt] for n in counts if n > record.attempt)

    return [record for record in newest if record.job or not is_repeated(record)]


def _what_ran(record: Record) -> tuple[object, ...]:
    where = record.hardware, record.platform, record.python
    how = record.shard, record.pytest_args, record.env, record.settings
    return record.job, record.title, where, how
