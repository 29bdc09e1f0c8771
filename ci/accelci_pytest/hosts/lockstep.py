"""Keep the hosts in step: they meet before each program that they share, and after each step.

A host enters a collective only once all of its peers have got there. So most tests that go wrong
fail at once, and the same processes can run the next.
"""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import sleep  # A test may replace `time.sleep`.
from typing import Any

import pytest

from accelci_pytest.hosts.journals import HostHistory, Journals, SharedProgram, StepEnd, Turn, Wait
from accelci_pytest.hosts.naming import by_message, named

START, COLLECTION, SESSION = "its start", "its collection", "its session"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0002, 0.02
_HANGS = "On a slice, that hangs or halts the chips."


class Lockstep:
    def __init__(self, journals: Journals, give_up: Callable[[str], None] | None = None) -> None:
        """Only host 0 gets `give_up`, which takes a diagnosis and ends all hosts."""
        self.journals, self.host, self._give_up = journals, journals.own, give_up
        self._steps = self._turns = 0
        self._shared = Counter[int]()  # How many programs this step has shared with each host.
        self._lock = threading.Lock()
        self.divergence: str | None = None  # The first of this step, even if the test caught it.
        # Describes a failure that the test has had, and that pytest has not reported yet.
        self.unreported_failure: Callable[[], str | None] = lambda: None

    @contextlib.contextmanager
    def waiting(self, for_what: str) -> Iterator[None]:
        """Record a wait in the journal, if it is the main thread's and so blocks the test."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        has_threads = sum(not thread.daemon for thread in threading.enumerate()) > 1
        self.journals.add(Wait(for_what, self.unreported_failure(), has_threads))
        try:
            yield
        finally:
            self.journals.add(Wait())

    def _wait_until(self, is_over: Callable[[], bool], for_what: str) -> None:
        self.journals.catch_up()
        if is_over():
            return
        with self.waiting(for_what):
            pause = _FIRST_PAUSE
            while not is_over():
                sleep(pause)
                pause = min(pause * 1.3, _LONGEST_PAUSE)
                self.journals.catch_up()

    def before_program(
        self, hosts: Sequence[int], name: str, key: str, left_out_for: str | None
    ) -> str | None:
        """Wait for the hosts to reach a program. If any will not run it, return its reason."""
        __tracebackhide__ = True
        with self._lock:
            step, places = self._steps, {host: self._shared[host] for host in hosts}
            self._shared.update(hosts)
            self.journals.add(SharedProgram(hosts, name, key, left_out_for))
        histories = self.journals.hosts

        def reached(host: int) -> SharedProgram | None:
            programs, place = histories[host].programs[step], places[host]
            return programs[place] if place < len(programs) else None

        self._wait_until(
            lambda: all(reached(host) or len(histories[host].ends) > step for host in hosts),
            f"to run {name} on {named(hosts)}",
        )
        theirs = {host: reached(host) for host in hosts}
        if divergence := divergence_of(theirs):
            self.divergence = self.divergence or divergence
            pytest.fail(divergence)  # Like a real hang, it escapes `except Exception`.
        return next((p.left_out_for for p in theirs.values() if p and p.left_out_for), None)

    @property
    def has_shared_programs(self) -> bool:
        """Tell whether the current step has run a program of several hosts."""
        return bool(self._shared)

    def end_step(self, step: str, result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """Wait for every host to end its step, and return each host's result."""
        number, histories = self._steps, self.journals.hosts
        self.journals.add(StepEnd(step, result))
        self._wait_until(lambda: all(len(h.ends) > number for h in histories), "for the others")
        with self._lock:
            self._steps, self._shared, self.divergence = number + 1, Counter(), None
        ends = [history.ends[number] for history in histories]
        if self._give_up and any(end.step != step for end in ends):
            self._give_up(_out_of_step(ends))
        return [end.result if end.step == step else {} for end in ends]

    def next_turn(self) -> Turn:
        first = self.journals.hosts[0]
        self._wait_until(lambda: len(first.turns) > self._turns, "for the next test")
        self._turns += 1
        return first.turns[self._turns - 1]


def has_ended_session(history: HostHistory) -> bool:
    return bool(history.ends) and history.ends[-1].step == SESSION


def _out_of_step(ends: Sequence[StepEnd]) -> str:
    places = {}
    for host, end in enumerate(ends):
        cause = end.result.get("failure")
        places[host] = f"ended {end.step} with {cause}" if cause else f"ended {end.step}"
    return f"The hosts are out of step.\n{by_message(places)}"


def divergence_of(programs: Mapping[int, SharedProgram | None]) -> str | None:
    """Say how the hosts' next programs differ. A host without one has ended its step."""
    groups: dict[tuple[str, str], list[int]] = {}
    for host, program in programs.items():
        if program:
            groups.setdefault((program.name, program.key), []).append(host)
    absent = [host for host, program in programs.items() if program is None]
    if len(groups) == 1 and not absent:
        return None
    running = "; ".join(f"{name} on {named(hosts)}" for (name, _), hosts in groups.items())
    if absent:
        return f"A program of several hosts ran without {named(absent)}: {running}. {_HANGS}"
    hint = ""
    if len({name for name, _ in groups}) < len(groups):
        hint = " A constant, a shape or an order of devices may depend on the process."
    return f"The hosts run different programs: {running}. {_HANGS}{hint}"
