"""pytest's exit codes. accelci itself does not import pytest."""

PASSED, FAILED, INTERRUPTED, INTERNAL_ERROR, USAGE_ERROR, NO_TESTS = range(6)
NOT_FAILED = (PASSED, NO_TESTS)
FOR_FAILED_TESTS = (FAILED, INTERRUPTED)  # xdist and a failed collection end with the second.


def gravity(code: int) -> tuple[bool, bool, int]:
    """Order the codes of several pytests. A negative code is a signal's."""
    return code < 0, code != NO_TESTS, code
