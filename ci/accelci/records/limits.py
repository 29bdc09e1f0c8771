"""The limits that hold for a whole suite, whether it ran at once or in shards."""

from collections.abc import Sequence

from accelci.records.model import CompileCheckResult, Record


def too_few_kernels(checks: Sequence[CompileCheckResult]) -> str | None:
    """Apply `min-kernels` to the check of one run, or to those of all its shards."""
    found, wanted = sum(check.kernels for check in checks), max(c.min_kernels for c in checks)
    if found >= wanted:
        return None
    return (
        f"min-kernels is {wanted}, but {found} passed the compile check. "
        "Check that the tests of the kernels were selected, and did not skip."
    )


def too_few_shards(records: Sequence[Record]) -> str | None:
    shards = {record.shard for record in records if record.shard}
    count = min(shards, default="").partition("/")[2]
    if shards and str(len(shards)) != count:
        return f"has only {len(shards)} of its {count} shards"
    return None


def too_many_skips(skipped: int, total: int, max_skipped: float) -> str | None:
    if total and skipped == total:
        return "Every test was skipped, so nothing was tested."
    if 100 * skipped > max_skipped * total:
        return f"{skipped} of {total} tests were skipped, and max-skipped is {max_skipped:g}%."
    return None
