"""Tell from the journals when the hosts will not get any further, and say where each one is."""

from collections.abc import Callable, Sequence

from accelci_pytest.hosts.journals import HostHistory, Journals
from accelci_pytest.hosts.naming import by_message, named

_PATIENCE_SECONDS = 15
_DEADLINE_MARGIN = 1.5  # Act before the watchdog, which could report only on host 0.


class Stalls:
    def __init__(self, journals: Journals, test_timeout: float) -> None:
        self._journals, self._test_timeout = journals, test_timeout
        self._patience = (
            min(_PATIENCE_SECONDS, test_timeout / 4) if test_timeout else _PATIENCE_SECONDS
        )
        self._entries, self._last_entry_time = -1, 0.0
        self._first_failure: tuple[int, float] | None = None  # Its step, and when it was seen.

    @property
    def _step(self) -> int:
        return min(len(history.ends) for history in self._journals.hosts)

    @property
    def unfinished(self) -> list[int]:
        return [n for n, each in enumerate(self._journals.hosts) if len(each.ends) == self._step]

    @property
    def _running(self) -> list[int]:
        return [n for n in self.unfinished if not self._journals.hosts[n].wait.description]

    @property
    def failures(self) -> dict[int, str]:
        """Return what is known of each host's failure in the current step."""
        step, found = self._step, {}
        for host, history in enumerate(self._journals.hosts):
            if len(history.ends) > step:
                failure = history.ends[step].result.get("failure")
            else:
                failure = history.wait.failure
            if failure:
                found[host] = failure
        return found

    def reason(self, now: float, test_start: float | None) -> str | None:
        journals, patience = self._journals, self._patience
        if journals.entries != self._entries:
            self._entries, self._last_entry_time = journals.entries, now
        if self.failures:
            if not self._first_failure or self._first_failure[0] != self._step:
                self._first_failure = self._step, now
            if now - self._first_failure[1] > patience:
                return f"{patience:g} s later, the test had not ended on {named(self.unfinished)}."
        may_go_on = self._running or any(each.wait.has_threads for each in journals.hosts)
        if not may_go_on and now - self._last_entry_time > patience:
            return f"Deadlock: no host can end the wait of {named(self.unfinished)}."
        allowed = self._test_timeout - min(_DEADLINE_MARGIN, self._test_timeout / 5)
        if test_start and 0 < allowed < now - test_start:
            return (
                f"Ended at its deadline (test-timeout = {self._test_timeout:g} s) on "
                f"{named(self._running or self.unfinished)}."
            )
        return None

    def diagnosis(self, reason: str, stack_of: Callable[[int], str]) -> str:
        """Describe a stall: first the failures, which are its cause, and then each other host."""
        failures, histories = self.failures, self._journals.hosts
        others = {
            host: _state(histories, host, host in self.unfinished, stack_of)
            for host in range(len(histories))
            if host not in failures
        }
        parts = by_message(failures), reason, by_message(others)
        return "\n".join(filter(None, parts))


def _state(
    histories: Sequence[HostHistory], host: int, is_unfinished: bool, stack_of: Callable[[int], str]
) -> str:
    if not is_unfinished:
        return f"done with {histories[host].ends[-1].step}"
    wait = histories[host].wait.description
    doing = f"waiting {wait}" if wait else "running"
    return "\n".join(filter(None, [doing, stack_of(host)]))
