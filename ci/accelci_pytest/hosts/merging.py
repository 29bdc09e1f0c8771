"""Make one report of the hosts' reports on a test."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import pytest

from accelci_pytest.hosts.journals import named


class HostReport(NamedTuple):
    host: int
    report: Any  # None for a plain pass.
    has_diverged: bool  # It found the hosts out of step, which may be another host's fault.


def encode(config: pytest.Config, report: Any, has_diverged: bool) -> dict[str, Any]:
    if report.passed:
        return {}
    data = config.hook.pytest_report_to_serializable(config=config, report=report)
    failure = message_of(report) if report.failed else None
    return {"report": data, "has_diverged": has_diverged, "failure": failure}


def decode(config: pytest.Config, host: int, result: Mapping[str, Any]) -> HostReport:
    if not result:
        return HostReport(host, None, False)
    data = deepcopy(result["report"])  # pytest takes it apart.
    report = config.hook.pytest_report_from_serializable(config=config, data=data)
    if isinstance(report.longrepr, list):  # JSON has no tuples.
        report.longrepr = tuple(report.longrepr)
    return HostReport(host, report, result["has_diverged"])


def message_of(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    return str(crash.message if crash else report.longrepr)


def by_message(messages: Mapping[int, str]) -> str:
    """Give each message once, after the hosts that have it."""
    hosts: dict[str, list[int]] = {}
    for host, message in messages.items():
        hosts.setdefault(message, []).append(host)
    return "\n".join(f"{named(each).capitalize()}: {message}" for message, each in hosts.items())


def _gravity(each: HostReport) -> int:
    """A host that waited for another has failed for it. Stand-in values excuse that."""
    if each.report.failed:
        return 2 if each.has_diverged else 4
    if hasattr(each.report, "accelci_stand_in_outcome"):
        return 3
    return int(hasattr(each.report, "wasxfail"))


def merge_into(own: Any, host: int, reports: Sequence[HostReport]) -> None:
    """Every host does so, and so all agree on reruns and on when to stop."""
    unusual = sorted((each for each in reports if each.report), key=_gravity, reverse=True)
    if not unusual:
        return
    gravest = unusual[0].report
    own.outcome, own.longrepr = gravest.outcome, gravest.longrepr
    for name in [name for name in vars(own) if _goes_with_the_outcome(name)]:
        delattr(own, name)
    vars(own).update({n: v for n, v in vars(gravest).items() if _goes_with_the_outcome(n)})
    if gravest.failed:
        _describe_failures(own, host, [each for each in unusual if each.report.failed])
    elif _gravity(unusual[0]) == 0 and len(unusual) < len(reports):
        file, line, reason = own.longrepr
        only = named([each.host for each in unusual])
        own.longrepr = file, line, f"{reason} (on {only} alone)"


def _goes_with_the_outcome(attribute: str) -> bool:
    return attribute == "wasxfail" or attribute.startswith("accelci_")


def _describe_failures(own: Any, host: int, failed: Sequence[HostReport]) -> None:
    summary = by_message({each.host: message_of(each.report) for each in failed})
    distinct = {message_of(each.report): each for each in reversed(failed)}
    for each in sorted(distinct.values(), key=lambda each: each.host):
        if each.host != host:
            own.sections += [(f"{n} on host {each.host}", t) for n, t in each.report.sections]
        if each is not failed[0]:
            own.sections.append((f"Traceback on host {each.host}", str(each.report.longrepr)))
    if crash := getattr(own.longrepr, "reprcrash", None):
        crash.message = summary
        own.longrepr.addsection(f"The traceback above is from host {failed[0].host}", summary)
    else:
        own.longrepr = summary
