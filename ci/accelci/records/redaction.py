"""Make the redacted copy of a record, from which every artifact and summary is written."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from accelci.known_secrets import Secrets
from accelci.records.cost import CostResult
from accelci.records.model import PhaseResult, Record, StepResult, TestResult


def of_record(record: Record, secrets: Secrets) -> Record:
    """Hide the secrets in every field that holds a user's or another program's text."""

    def in_keys(counts: Mapping[str, int]) -> dict[str, int]:
        return {secrets.hide(reason): count for reason, count in counts.items()}

    check, cluster = record.compile_check, record.cluster
    if check:
        check = replace(
            check,
            rejected_reasons=in_keys(check.rejected_reasons),
            not_checked_reasons=in_keys(check.not_checked_reasons),
            compiler_failure=check.compiler_failure and secrets.hide(check.compiler_failure),
            warnings=list(map(secrets.hide, check.warnings)),
        )
    if simulation := record.simulation:
        simulation = replace(
            simulation,
            without_libtpu=simulation.without_libtpu and secrets.hide(simulation.without_libtpu),
            subprocess_users=list(map(secrets.hide_in_name, simulation.subprocess_users)),
        )
    if cluster:
        cluster = replace(cluster, steps=[_of_step(step, secrets) for step in cluster.steps])
    return replace(
        record,
        error=record.error and secrets.hide(record.error),
        pytest_args=list(map(secrets.hide_in_name, record.pytest_args)),
        lock=record.lock and secrets.hide_in_name(record.lock),
        env=_of_values(record.env, secrets),
        settings=_of_values(record.settings, secrets),
        phases=[_of_phase(phase, secrets) for phase in record.phases],
        compile_check=check,
        simulation=simulation,
        cluster=cluster,
        cost=record.cost and _of_cost(record.cost, secrets),
    )


def _of_values(table: Mapping[str, str], secrets: Secrets) -> dict[str, str]:
    return {key: secrets.hide_in_name(value) for key, value in table.items()}


def _of_step(step: StepResult, secrets: Secrets) -> StepResult:
    ranks = [replace(r, pytest=r.pytest and _of_phase(r.pytest, secrets)) for r in step.ranks]
    return replace(step, cause=step.cause and secrets.hide(step.cause), ranks=ranks)


def _of_cost(cost: CostResult, secrets: Secrets) -> CostResult:
    return replace(
        cost,
        uses={secrets.hide_in_name(user): each for user, each in cost.uses.items()},
        repeats={secrets.hide_in_name(user): each for user, each in cost.repeats.items()},
        tiny={secrets.hide_in_name(user): each for user, each in cost.tiny.items()},
        figures=[
            each._replace(remarks=tuple(map(secrets.hide, each.remarks))) if each.unknown else each
            for each in cost.figures
        ],
    )


def _of_phase(phase: PhaseResult, secrets: Secrets) -> PhaseResult:
    return replace(
        phase,
        tests=_of_tests(phase.tests, secrets),
        collection_errors=_of_tests(phase.collection_errors, secrets),
        skipped_modules=_of_tests(phase.skipped_modules, secrets),
        lanes=[_of_values(lane, secrets) for lane in phase.lanes],
        not_run=list(map(secrets.hide_in_name, phase.not_run)),
        problems=list(map(secrets.hide, phase.problems)),
    )


def _of_tests(tests: Iterable[TestResult], secrets: Secrets) -> list[TestResult]:
    return [_of_test(test, secrets) for test in tests]


def _of_test(test: TestResult, secrets: Secrets) -> TestResult:
    name = secrets.hide_in_name(test.id)
    if name == test.id and not (test.message or test.skip_reason or test.no_fingerprint):
        return test  # A large suite would otherwise be in memory twice.
    message, advice, reason = (
        text and secrets.hide(text) for text in (test.message, test.advice, test.skip_reason)
    )
    lack = test.no_fingerprint and secrets.hide(test.no_fingerprint)
    return replace(
        test, id=name, message=message, advice=advice, skip_reason=reason, no_fingerprint=lack
    )
