"""`ci_report` is green only if every job of the matrix has passed."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import config
from accelci.accelerators.interface import Hardware
from accelci.config.ci import Matrix, Runner
from accelci.records import model, storage
from accelci.records.attempts import newest_attempts
from accelci.records.model import PhaseResult, Record, RunStatus
from accelci.workflow import gate, matrix, stages
from accelci_pytest.protocol import Outcome, PhaseName

SETTINGS = config.Settings(
    flavors={"f": config.Flavor()},
    matrix=Matrix(python=("3.12",)),
    runners=(
        Runner("x", accelerator="cpu", container="a", shards=2),
        Runner("x", accelerator="cpu", container="b", shards=2),
        Runner("chip", tpu="v5litepod-8"),
    ),
)
ENTRIES = matrix.entries(config.Project(None, SETTINGS, {}), {})
JOBS = [entry.job for entry in ENTRIES]


def record_of(job, is_named=True):
    test = model.TestResult(f"test_{job.shard}", Outcome.PASSED)
    return Record(
        job.session,
        job.accelerator,
        job.flavor,
        status=RunStatus.PASSED,
        hardware=Hardware(job.accelerator, "v5e-8" if job.tpu else "x86_64", False, 8, 8),
        commit="c" * 40,
        python="3.12.4",
        lock="six==1",
        shard=job.shard or None,
        job=job.artifact if is_named else None,
        phases=[PhaseResult(PhaseName.SINGLE, tests=[test], split="same")],
    )


def problems(records, holds=False):
    due = stages.due(ENTRIES, SETTINGS, "push", holds)
    return list(gate.problems(due, gate.match_records(due.started, records), "ready"))


@given(st.booleans(), st.permutations(JOBS), st.integers(0, len(JOBS)))
def test_it_is_green_exactly_if_no_job_is_missing(is_named, jobs, present):
    found = problems([record_of(job, is_named) for job in jobs[:present]])
    assert bool(found) == (present < len(JOBS))


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"status": RunStatus.FAILED, "error": "Tests failed"}, "1/2) failed: Tests failed"),
        ({"status": RunStatus.ERROR, "hardware": None, "error": "No TPU"}, "failed: No TPU"),
        ({"status": RunStatus.RUNNING}, "did not finish"),
        ({"status": RunStatus.INTERRUPTED}, "was cancelled"),
        ({"status": RunStatus.LISTED}, "only listed"),
        ({"commit": "d" * 40}, "different commits"),
        ({"lock": "six==2"}, "different locks"),
        ({"shard": "2/2"}, "has no record"),
        ({"python": "3.13.1"}, "has no record"),
        ({"suite": "other"}, "has no record"),
    ],
)
def test_one_bad_record(is_named, change, message):
    first, *others = (record_of(job, is_named) for job in JOBS)
    assert message in "\n".join(problems([dataclasses.replace(first, **change), *others]))


def test_a_simulated_run_does_not_stand_for_a_hardware_job():
    *others, last = map(record_of, JOBS)
    (problem,) = problems([*others, dataclasses.replace(last, simulated=True)])
    assert "TPU tests (f, v5litepod-8, Python 3.12) has no record" in problem


def test_the_newest_attempt_counts_and_an_allowed_failure_passes():
    green = list(map(record_of, JOBS))
    red = dataclasses.replace(green[0], status=RunStatus.FAILED, commit="old", started="2030")
    assert problems([red, *(dataclasses.replace(r, attempt=2) for r in green)]) == []
    assert problems([*green, dataclasses.replace(red, attempt=2)])
    excused = dataclasses.replace(green[0], status=RunStatus.FAILED, allowed_failure=True)
    assert problems([excused, *green[1:]]) == []


def test_jobs_of_the_users_own_and_held_ones():
    green = list(map(record_of, JOBS))
    own = Record("nodes-c", "cpu", commit="c" * 40, status=RunStatus.FAILED)
    assert "nodes-c, which is not in the matrix, failed" in problems([*green, own])[0]
    assert "has the label 'ready'" in problems(green[:-1], holds=True)[0]


def test_the_session_and_report_keep_their_own_exit_codes(scratch):
    scratch.configure("runners = [{ accelerator = 'cpu', runs-on = 'a', flavors = ['nightly'] }]")
    scratch.session("ci_report").expect(1, "has no record", "accelci exit code 1")
    record = Record("cpu_tests-nightly", "cpu", "nightly", status=RunStatus.FAILED)
    storage.write(record, scratch.root / "test-artifacts")
    scratch.session("ci_report").expect(1, "CPU tests (nightly) failed")
    scratch.accelci("report", "test-artifacts").expect(0)
    storage.write(dataclasses.replace(record, status=RunStatus.PASSED), scratch.root / "got")
    scratch.session("ci_report", "got", "--result=hardware=skipped").expect(0, "Every job has")
    scratch.session("ci_report", "got", "--result", "test=cancelled").expect(1, "'cancelled'")


def test_without_runners_only_a_handed_matrix_makes_jobs_due(scratch):
    scratch.configure("accelerators = ['cpu']")
    scratch.session("ci_report").expect(1, "no record of a run")
    record = Record("cpu_tests-nightly", "cpu", "nightly", status=RunStatus.PASSED, commit="aaa")
    storage.write(record, scratch.root / "test-artifacts/a")
    in_ci = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "pull_request", "GITHUB_SHA": "bbb"}
    scratch.session("ci_report", **in_ci).expect(0, "Every run with a record has passed (1)")
    scratch.session("ci_report", "--jobs", "cpu_tests-nightly").expect(0, "Every job has passed")
    for jobs in ("cpu_tests-nightly cpu_tests-pypi_latest", ""):
        scratch.session("ci_report", "--jobs", jobs).expect(1, "(pypi_latest) has no record")
    scratch.session("ci_report", "--jobs", "cpu_tests-nighty").expect(1, "Did you mean")


RED = {"status": RunStatus.FAILED}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{}, {}], None),
        ([{}, RED], "failed"),
        ([{}, RED | {"allowed_failure": True}], None),
        ([{}, {"status": RunStatus.RUNNING}], "did not finish"),
        ([{}, {"status": RunStatus.LISTED}], None),
        ([{"status": RunStatus.LISTED}], "no record of a run"),
        ([{}, {"commit": "other"}], "different commits"),
        ([{"shard": "1/2"}], "needs each of 2 once"),
        ([{"shard": "1/2"}, {"shard": "2/2", "lock": "six==2"}], "different locks"),
        ([RED, {"attempt": 2}], "earlier attempt still counts"),
        ([RED | {"job": "a"}, {"job": "a", "attempt": 2}], None),
        ([RED | {"hardware": None, "python": None}, {"attempt": 2}], "failed"),
        ([RED | {"env": {"JAX_ENABLE_X64": "1"}}, {"attempt": 2}], "failed"),
        ([RED, {"attempt": 2, "python": "3.13.0"}], "failed"),
        ([RED, {}, {"attempt": 2}], "failed"),
        ([{}, RED | {"attempt": 2}], "failed"),
    ],
)
def test_the_records_of_a_workflow_without_a_matrix(changes, message):
    records = [dataclasses.replace(record_of(JOBS[-1], False), **change) for change in changes]
    found = "\n".join(gate.problems_without_matrix(newest_attempts(records)))
    assert message in found if message else not found


def test_a_red_record_of_the_users_own_is_not_hidden_by_a_job_like_it():
    green = list(map(record_of, JOBS))
    own = dataclasses.replace(green[-1], job=None, status=RunStatus.FAILED)
    assert "which is not in the matrix, failed" in problems([*green, own])[0]


def test_records_of_another_commit_and_a_pull_request_without_a_job(scratch):
    scratch.configure("accelerators = ['cpu']\nmatrix.flavors = ['f']\nflavors.f.when = ['push']")
    record = Record("cpu_tests-f", "cpu", "f", status=RunStatus.PASSED, commit="aaa")
    storage.write(record, scratch.root / "got")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": "push", "GITHUB_SHA": "bbb"}
    scratch.session("ci_report", "got", "--jobs=cpu_tests-f", **env).expect(
        1, "tested aaa, but this is bbb"
    )
    env["GITHUB_EVENT_NAME"] = "pull_request"
    scratch.session("ci_report", "none", "--jobs=", **env).expect(1, "gives a pull request no job")
