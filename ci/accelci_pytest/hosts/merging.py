"""Make one report of the hosts' reports on a test."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import pytest

from accelci_pytest.hosts.naming import by_message, named
from accelci_pytest.suite.attempts import message_of


class HostReport(NamedTuple):
    host: int
    report: Any  # None for a plain pass.
    has_diverged: bool  # It found the hosts out of step, which may be another host's fault.
    has_raised: bool = False  # An exception ended the test early, whatever its outcome.


def encode(
    config: pytest.Config, report: Any, has_diverged: bool, has_raised: bool
) -> dict[str, Any]:
    if report.passed:
        return {}
    data = config.hook.pytest_report_to_serializable(config=config, report=report)
    failure = message_of(report) if report.failed else None
    return {
        "report": data,
        "has_diverged": has_diverged,
        "has_raised": has_raised,
        "failure": failure,
    }


def decode(config: pytest.Config, host: int, result: Mapping[str, Any]) -> HostReport:
    if not result:
        return HostReport(host, None, False)
    data = deepcopy(result["report"])  # pytest changes the data as it reads it.
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if isinstance(report.longrepr, list):  # JSON has no tuples.
        report.longrepr = tuple(report.longrepr)
    return HostReport(host, report, result["has_diverged"], result["has_raised"])


def _severity(each: HostReport) -> int:
    """Rank a report. The highest rank decides the test's outcome."""
    if each.report.failed:
        return 3 if each.has_diverged else 5
    if hasattr(each.report, "accelci_stand_in_outcome"):
        # If stand-in values made a host raise, that outranks the divergence which the others see.
        return 4 if each.has_raised else 2
    return 1 if hasattr(each.report, "wasxfail") else 0


def merge_into(own: Any, host: int, reports: Sequence[HostReport]) -> None:
    """Merge the reports into `own`. Each host does so, and all agree on reruns and when to stop."""
    not_passed = sorted((each for each in reports if each.report), key=_severity, reverse=True)
    if not not_passed:
        return
    worst = not_passed[0].report
    own.outcome, own.longrepr = worst.outcome, worst.longrepr
    _forget_outcome(own)
    vars(own).update({n: v for n, v in vars(worst).items() if _goes_with_the_outcome(n)})
    if worst.failed:
        _describe_failures(own, host, [each for each in not_passed if each.report.failed])
    elif _severity(not_passed[0]) == 0 and len(not_passed) < len(reports):
        file, line, reason = own.longrepr
        only = named([each.host for each in not_passed])
        own.longrepr = file, line, f"{reason} (on {only} alone)"


def fail(report: Any, message: str) -> None:
    _forget_outcome(report)
    report.outcome, report.longrepr = "failed", message


def name_host(report: Any, host: int) -> None:
    _set_message(report, by_message({host: message_of(report)}))


def _set_message(report: Any, message: str) -> None:
    if crash := getattr(report.longrepr, "reprcrash", None):
        crash.message = message
    else:
        report.longrepr = message


def _forget_outcome(report: Any) -> None:
    for name in list(filter(_goes_with_the_outcome, vars(report))):
        delattr(report, name)


def _goes_with_the_outcome(attribute: str) -> bool:
    return attribute == "wasxfail" or attribute.startswith("accelci_")


def _describe_failures(own: Any, host: int, failed: Sequence[HostReport]) -> None:
    summary = by_message({each.host: message_of(each.report) for each in failed})
    shown = {message_of(failed[0].report)}
    for each in failed:
        if each.host != host:
            own.sections += [(f"{n} on host {each.host}", t) for n, t in each.report.sections]
        if message_of(each.report) not in shown:
            shown.add(message_of(each.report))
            own.sections.append((f"Traceback on host {each.host}", str(each.report.longrepr)))
    _set_message(own, summary)
    if hasattr(own.longrepr, "addsection"):
        own.longrepr.addsection(f"The traceback above is from host {failed[0].host}", summary)
