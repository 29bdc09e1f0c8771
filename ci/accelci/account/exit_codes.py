"""pytest's exit codes. accelci itself does not import pytest."""

PASSED, FAILED, INTERRUPTED, INTERNAL_ERROR, USAGE_ERROR, NO_TESTS = range(6)
NOT_FAILED = (PASSED, NO_TESTS)
FOR_FAILED_TESTS = (FAILED, INTERRUPTED)  # xdist and collection errors can give INTERRUPTED.


def severity(code: int) -> tuple[bool, bool, int]:
    """Return a sort key that puts the worst code last. A negative code means a signal."""
    return code < 0, code != NO_TESTS, code
