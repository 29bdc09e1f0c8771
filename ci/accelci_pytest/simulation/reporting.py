"""Rewrite pytest's reports: fail what a TPU would fail, and skip what had stand-in values."""

from collections.abc import Sequence
from typing import Any

import pytest

from accelci_pytest.protocol import LevelName
from accelci_pytest.simulation.exemptions import MARKER
from accelci_pytest.simulation.findings import Notes, TpuFailure, failure_behind

_MAX_SHOWN = 3


def fail_call(call: pytest.CallInfo[None], failure: TpuFailure) -> None:
    """Make the failure the call's exception, so that pytest applies `xfail` to it.

    A call that has failed already keeps its own exception.
    """
    if call.excinfo is None or call.excinfo.errisinstance(pytest.skip.Exception):
        call.excinfo = _as_excinfo(failure)


def _as_excinfo(failure: TpuFailure) -> Any:
    try:
        pytest.fail(failure.message, pytrace=False)
    except pytest.fail.Exception as error:
        failure.attach_to(error)
        return pytest.ExceptionInfo.from_exception(error)


def failure_of_collector(report: pytest.CollectReport) -> TpuFailure | None:
    excinfo = getattr(getattr(report, "call", None), "excinfo", None)
    return failure_behind(excinfo.value) if excinfo else None


def failures_of_test(
    error: BaseException | None, unraised: Sequence[TpuFailure], notes: Notes
) -> list[TpuFailure]:
    """List the distinct failures, starting with the one behind the test's error."""
    # An error raised while handling a rejection may only wrap it, and stand-ins would excuse it.
    may_wrap_rejection = bool(notes.stand_in_reason) and not isinstance(error, AssertionError)
    raised = failure_behind(error, or_during=may_wrap_rejection)
    return list(dict.fromkeys(filter(None, [raised, *unraised])))


def fail(report: Any, failures: Sequence[TpuFailure], error: BaseException | None = None) -> None:
    texts = list(map(str, failures[:_MAX_SHOWN]))
    if len(failures) > _MAX_SHOWN:
        texts.append(f"And {len(failures) - _MAX_SHOWN} more programs.")
    if error and not any(failure.is_attached_to(error) for failure in failures):
        texts.append(f"The test then failed with {type(error).__name__}: {error}")
    texts.append(f"If this is not meant for a TPU, mark the test with @pytest.mark.{MARKER}.")
    report.outcome, report.longrepr = "failed", "\n\n".join(texts)
    report.accelci_place = next(iter(failures[0].places), None)
    report.accelci_is_tpu_failure = True


def excuse(report: Any, file: str, reason: str, level: LevelName) -> None:
    """Turn the report into a skip, since its outcome rests on stand-in values."""
    outcome = level.stand_in_outcome
    report.outcome, report.longrepr = "skipped", (file, 1, f"{outcome}: {reason}")
    report.accelci_stand_in_outcome, report.accelci_stand_in_reason = str(outcome), reason
    vars(report).pop("wasxfail", None)


def rewrite_test_report(
    report: Any,
    *,
    file: str,
    error: BaseException | None,
    failures: Sequence[TpuFailure],
    stand_in_reason: str | None,
    has_rounded: bool,
    level: LevelName,
) -> None:
    if failures:
        if report.failed or not hasattr(report, "wasxfail"):
            fail(report, failures, error)
    elif stand_in_reason and _depends_on_values(report):
        # With more devices the test may get further, unless it stopped at an assertion.
        report.accelci_was_cut_short = not (report.passed or isinstance(error, AssertionError))
        excuse(report, file, stand_in_reason, level)
    elif report.failed and has_rounded:
        report.accelci_may_have_rounded = True


def _depends_on_values(report: pytest.TestReport) -> bool:
    if report.when == "setup":
        # A set-up that passes is no outcome yet, and a skip marker does not look at values.
        return report.failed or (report.skipped and hasattr(report, "wasxfail"))
    return report.when == "call" or report.failed
