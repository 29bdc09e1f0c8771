"""Choose among the records of a job that has run more than once."""

from collections.abc import Sequence

from accelci.records.model import Record


def recency(record: Record) -> tuple[int, str]:
    return record.attempt, record.started


def newest_attempts(records: Sequence[Record]) -> list[Record]:
    """Keep only the records of each job's latest attempt, and those that belong to no job."""
    newest = {r.job: r.attempt for r in sorted(records, key=recency) if r.job}
    return [record for record in records if not record.job or record.attempt == newest[record.job]]
