"""Whatever happens to tests and processes, a green run has lost no test and no failure."""

import random
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelci.account import retries
from accelci.account.tally import PytestEnding, Tally
from accelci.known_secrets import Secrets
from accelci.records import junit, model
from accelci.testrun import handover, verdict
from accelci_pytest import protocol
from accelci_pytest.protocol import Outcome, PhaseName

NO_SECRETS = Secrets([])
FAILS = ("fails", "crashes", "ends a shared fixture badly", "fails, and is deferred")
# What a test does each time that it is started. With the last three, it gets no outcome.
ACTS = st.sampled_from(
    [*["passes"] * 8, "skips", "skips, and is deferred", *FAILS, "is cut", "is not run", "vanishes"]
)
ENDINGS = st.sampled_from(
    [*["well"] * 14, "with 0", "early with 0", "with 1", "by a signal", "in a hang", "as a worker"]
)
TESTS = st.lists(
    st.tuples(st.booleans(), st.lists(ACTS, min_size=6, max_size=6)), min_size=1, max_size=3
)


def stage(name, outcome):
    reason = "why" if outcome is Outcome.SKIPPED else None
    return protocol.StageEnded(name, outcome, 0, 0, 0, "gw0", 0, None, False, reason)


class Play:
    """A fake plugin that emits a run's events, and records what really happened."""

    def __init__(self, tests, endings, has_rerun_plugin, order):
        self.acts = {f"t.py::{n}": list(acts) for n, (_, acts) in enumerate(tests)}
        self.marked = [
            name for name, (is_marked, _) in zip(self.acts, tests, strict=True) if is_marked
        ]
        self.done = {name: [] for name in self.acts}
        self.events, self.bad_endings = [], []
        self._endings, self._has_rerun_plugin, self._order = list(endings), has_rerun_plugin, order

    def _test(self, name, may_defer, is_rerun=False):
        act = self.acts[name].pop(0)
        act = act if may_defer else act.removesuffix(", and is deferred")
        self.done[name].append(act)
        if act != "vanishes":
            yield protocol.Collected([name], None)
        if act == "ends a shared fixture badly":
            yield protocol.SharedTeardownFailed(name)
        if act.endswith("deferred"):
            yield stage(name, Outcome.SKIPPED)
            yield protocol.AskedAboutDevices(name, "boom" if act in FAILS else None, None)
        elif act in FAILS:
            yield stage(name, Outcome.FAILED)
            if self._has_rerun_plugin and not is_rerun:
                yield protocol.Repeated(name, None)
                yield from self._test(name, False, is_rerun=True)
        elif act in ("passes", "skips", "is cut"):
            yield stage(name, {"passes": Outcome.PASSED, "skips": Outcome.SKIPPED}.get(act))

    def pytest(self, phase, names, may_defer=False):
        queues = [list(self._test(name, may_defer)) for name in names]
        status = int(any(getattr(q[-1], "outcome", None) is Outcome.FAILED for q in queues if q))
        events = []
        while queues := [queue for queue in queues if queue]:  # Workers report in any order.
            events.append(self._order.choice(queues).pop(0))
        how = self._endings.pop(0)
        self.bad_endings += [how] * (how not in ("well", "with 0"))
        events += [protocol.SuiteProblem("a worker crashed")] * (how == "as a worker")
        events += [protocol.SessionEnded(None, status, None)] * (how != "early with 0")
        codes = {"with 0": 0, "early with 0": 0, "with 1": 1, "by a signal": -9, "in a hang": -9}
        code = codes.get(how, protocol.ONLY_TESTS_FAILED * status)
        tally = Tally(phase, 0, Path(), NO_SECRETS)
        tally.add(events)
        tally.close([PytestEnding(code, hang="" if how == "in a hang" else None)])
        self.events += tally.others

    def phase(self, name, tests, retry):
        self.pytest(phase := model.PhaseResult(name), tests, may_defer=name is PhaseName.SINGLE)
        if retry and (failed := retries.candidates(phase, self.events)):
            self.pytest(again := model.PhaseResult(name), failed)
            retries.merge(phase, again)
        return phase

    def run(self, retry):
        self.events.append(protocol.PhaseTwoForecast(True, None, self.marked))
        own = [name for name in self.acts if name not in self.marked]
        single = self.phase(PhaseName.SINGLE, own, retry)
        deferred = [e.id for e in self.events if isinstance(e, protocol.AskedAboutDevices)]
        multi = self.phase(PhaseName.MULTI, self.marked + deferred, retry)
        handover.settle(self.events, single, multi, NO_SECRETS, {})
        return model.Record("r", "cpu", phases=[single, multi])


@settings(max_examples=1500)
@given(
    TESTS,
    st.lists(ENDINGS, min_size=4, max_size=4),
    st.booleans(),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_a_green_run_has_lost_no_test_and_no_failure(tests, endings, plugin, retry, order):
    play = Play(tests, endings, plugin, order)
    record = play.run(retry)
    is_green = verdict.judge(verdict.Evidence(record)) is None
    if not play.bad_endings and all(acts[-1] == "passes" for acts in play.done.values()):
        assert is_green or any(FAILS[2] in acts for acts in play.done.values())
    if not is_green:
        return
    assert play.bad_endings == []
    collected = [n for n, acts in play.done.items() if n in play.marked or acts[0] != "vanishes"]
    assert Counter(test.id for test in record.tests) == Counter(collected)
    for test in record.tests:
        acts = play.done[test.id]
        assert FAILS[2] not in acts
        assert test.outcome in (Outcome.PASSED, Outcome.SKIPPED, Outcome.FLAKY)
        if set(acts) & set(FAILS):
            assert acts[-1] == "passes"
            assert (test.outcome is Outcome.FLAKY) == bool(set(acts) & set(FAILS[:2]))


@pytest.mark.parametrize("act", ["fails, and is deferred", "skips, and is deferred"])
def test_a_moved_test_that_a_killed_phase_two_did_not_reach_counts_once(act):
    play = Play([(False, [act, "is not run"])], ["well", "by a signal"], False, random.Random(0))
    expected = Outcome.FAILED if act in FAILS else Outcome.NOT_RUN
    assert play.run(retry=False).counts == {expected: 1}


def settled(marked, later, *events, skipped_modules=()):
    multi = model.PhaseResult(PhaseName.MULTI, collected=len(later))
    multi.tests = [model.TestResult(name, Outcome.PASSED) for name in later]
    multi.skipped_modules = [model.TestResult(m, Outcome.SKIPPED) for m in skipped_modules]
    forecast = protocol.PhaseTwoForecast(True, None, marked)
    handover.settle([forecast, *events], model.PhaseResult(PhaseName.SINGLE), multi, NO_SECRETS, {})
    return dict(multi.counts)


def test_what_becomes_of_a_marked_test_that_phase_two_does_not_run():
    one, other = "d/t.py::a[1]", "d/t.py::a[8]"
    assert settled([one], []) == {"not run": 1}
    assert settled([one, other], [other]) == {"not run": 1, "passed": 1}
    assert settled([one], [other]) == {"passed": 1}  # The cases depend on the devices.
    assert settled([one], [], protocol.PhaseTwoLeftOut([one], [])) == {}
    assert settled([one], [], protocol.PhaseTwoLeftOut([], [one])) == {"skipped": 1}
    assert settled([one], [], skipped_modules=["d/t.py"]) == {"skipped": 1}


@pytest.mark.parametrize("prefix", [None, "tpu"])
def test_a_flaky_test_is_found_in_junit_by_the_names_that_pytest_gives(tmp_path, prefix):
    from _pytest.junitxml import mangle_test_address

    test = model.TestResult("a/b.py::C/D::test x/y[p/q::r]", Outcome.FLAKY)
    *scopes, name = mangle_test_address(test.id)
    classname = ".".join(filter(None, [prefix, *scopes]))
    case = f'<testcase classname="{classname}" name="{name}"><failure message="m"/></testcase>'
    (path := tmp_path / "j.xml").write_text(
        f"<testsuites><testsuite>{case}</testsuite></testsuites>"
    )
    junit.amend(path, prefix, [], [test])
    (found,) = ElementTree.parse(path).iter("testcase")
    assert [child.tag for child in found] == ["flakyFailure"]
