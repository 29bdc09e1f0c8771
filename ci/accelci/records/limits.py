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


def too_many_skips(records: Sequence[Record]) -> str | None:
    """Apply `max-skipped` to one run, or to all its shards."""
    results = {test.id: test for record in records for test in record.results}.values()
    skipped, limit = sum(t.was_skipped for t in results), min(r.max_skipped for r in records)
    if results and skipped == len(results):
        return "Every test was skipped, so nothing was tested."
    if 100 * skipped > limit * len(results):
        return f"{skipped} of {len(results)} tests were skipped, and max-skipped is {limit:g}%."
    return None
