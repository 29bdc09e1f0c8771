"""No failure or problem ever turns a run green."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.errors import AllowedFailure
from accelci.records import model
from accelci.testrun import verdict
from accelci_pytest.protocol import Outcome

ENDED = [outcome for outcome in Outcome if outcome is not Outcome.NOT_RUN]


def phase_of(outcomes, code=0, **facts):
    tests = [model.TestResult(f"t.py::{n}", outcome) for n, outcome in enumerate(outcomes)]
    return model.PhaseResult("single", pytest_exit_code=code, tests=tests, **facts)


def evidence_of(phase, max_skipped=100, **facts):
    return verdict.Evidence(
        model.Record("r", "tpu", phases=[phase], max_skipped=max_skipped), **facts
    )


ACCOUNTS = st.builds(
    evidence_of,
    st.builds(
        phase_of,
        st.lists(st.sampled_from([Outcome.PASSED, *ENDED]), max_size=4),
        code=st.sampled_from([0, 0, 1, 1, 2, 3, 5, -9]),
        problems=st.lists(st.just("a problem"), max_size=1),
    ),
    max_skipped=st.sampled_from([0, 50, 100]),
    allows_failure=st.booleans(),
)
INEXCUSABLE = {
    "a kill": lambda phase: setattr(phase, "pytest_exit_code", -9),
    "an internal error": lambda phase: setattr(phase, "pytest_exit_code", 3),
    "a problem": lambda phase: phase.problems.append("a worker died"),
    "no test ran": lambda phase: phase.tests.clear(),
}
BAD_NEWS = {
    **INEXCUSABLE,
    "a failure": lambda phase: phase.tests.append(model.TestResult("new", Outcome.FAILED)),
    "a bad module": lambda p: p.collection_errors.append(model.TestResult("m.py", Outcome.ERROR)),
    "a lost test": lambda phase: setattr(phase, "collected", len(phase.tests) + 1),
}


@given(ACCOUNTS, st.lists(st.sampled_from(list(BAD_NEWS)), min_size=1))
def test_bad_news_is_never_a_pass_and_only_failing_tests_are_excused(evidence, news):
    for name in sorted(news, key=INEXCUSABLE.__contains__):
        BAD_NEWS[name](evidence.record.phases[0])
    objection = verdict.judge(evidence)
    assert objection is not None
    if not evidence.allows_failure or INEXCUSABLE.keys() & news:
        assert not isinstance(objection, AllowedFailure)


@given(ACCOUNTS)
def test_a_skip_never_mends_a_run(evidence):
    before = verdict.judge(evidence)
    evidence.record.phases[0].tests.append(model.TestResult("new", Outcome.SKIPPED))
    after = verdict.judge(evidence)
    assert before is None or after is not None
    assert not isinstance(after, AllowedFailure) or isinstance(before, AllowedFailure)


@given(ACCOUNTS)
def test_a_gap_in_the_simulation_is_always_exit_3(evidence):
    assert verdict.judge(dataclasses.replace(evidence, simulation_breakage="off")).exit_code == 3


@pytest.mark.parametrize(("limit", "passes"), [(75, True), (74.9, False)])
def test_max_skipped(limit, passes):
    evidence = evidence_of(phase_of([Outcome.PASSED, *[Outcome.SKIPPED] * 3]), limit)
    assert (verdict.judge(evidence) is None) == passes


def test_failing_tests_are_excused_also_at_maxfail():
    evidence = evidence_of(phase_of([Outcome.FAILED], code=2, collected=9), allows_failure=True)
    assert isinstance(verdict.judge(evidence), AllowedFailure)
