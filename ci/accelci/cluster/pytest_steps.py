"""Collect and judge the test outcomes of a pytest step, since an exit code of 0 proves little."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from accelci.account import events, objections
from accelci.account.tally import PytestEnding, Tally
from accelci.cluster import transfer
from accelci.cluster.hosts import Host, Hosts
from accelci.cluster.scripts import Scripts
from accelci.errors import Unavailable
from accelci.known_secrets import Secrets
from accelci.records.limits import too_many_skips
from accelci.records.model import PhaseResult, StepResult, describe_counts
from accelci_pytest import protocol

TOO_OLD = "only its exit code was judged, as reporting each test needs Python 3.10 and pytest 8"


def add_accounts(
    hosts: Hosts, scripts: Scripts, result: StepResult, started: float, secrets: Secrets
) -> None:
    """Fetch each rank's test outcomes into `result`, unless its pytest is too old to report."""
    seconds = round(time.time() - started, 3)
    with tempfile.TemporaryDirectory(prefix="accelci-") as scratch:

        def keep(_: Host, name: PurePosixPath, source: IO[bytes]) -> None:
            (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.read())

        names = (protocol.EVENTS_FILE, protocol.NONE_LOST_FILE, protocol.TOO_OLD_FILE)
        paths = " ".join(f"./{scripts.events_folder}/*/{name}" for name in names)
        goal, limit = "fetch the tests' outcomes", hosts.cluster.transfer_timeout
        if problems := transfer.fetch(hosts, scripts.participants, goal, paths, limit, keep):
            raise Unavailable("\n".join(problems))
        for rank, host in zip(result.ranks, scripts.ranks, strict=True):
            folder = Path(scratch, scripts.events_folder, str(rank.rank))
            if (folder / protocol.TOO_OLD_FILE).exists():
                continue
            rank.pytest = PhaseResult(protocol.PhaseName.MULTI, seconds=seconds)
            tally = Tally(rank.pytest, started, Path(scripts.folder(host), "tree"), secrets)
            tally.add(events.read(folder))
            if rank.exit_code == 0 and events.any_lost(folder):
                raise Unavailable(f"Some outcomes were lost on {host.name}. Is its disk full?")
            # Any other code has failed the step already, or is one that config tolerates.
            tally.close([PytestEnding(0)] if rank.exit_code == 0 else [])
            rank.pytest.pytest_exit_code = rank.exit_code or rank.pytest.pytest_exit_code


def objection(scripts: Scripts, result: StepResult, max_skipped: float) -> str | None:
    """Return the first reason to fail the step among the ranks that exited with 0."""
    return next(_objections(scripts, result, max_skipped), None)


def _objections(scripts: Scripts, result: StepResult, max_skipped: float) -> Iterator[str]:
    accounts = {
        rank.rank: rank.pytest for rank in result.ranks if rank.pytest and rank.exit_code == 0
    }
    for rank, account in accounts.items():
        who = scripts.label(rank)
        if any(outcome.is_bad for outcome in account.counts):
            yield f"{who} exited with 0, but had {describe_counts(account.counts)}"
        for error in objections.other_failures(account, "there", may_leave_tests=False):
            yield f"{who}: {error}".removesuffix(".")
        if not account.counts:
            yield f"{who} ran no test"
    if len(accounts) != len(result.ranks):
        return
    # The ranks of one job run the same tests, so skips are counted for each rank. Independent nodes
    # may share the tests out by skipping, so a test counts as skipped only if none of them ran it.
    groups = [[account] for account in accounts.values()]
    if not scripts.step.is_one_job:
        groups = [list(accounts.values())]
    for group in groups:
        results = [test for account in group for test in account.modules + account.tests]
        ran = {test.id for test in results if not test.was_skipped}
        skipped = {test.id for test in results} - ran
        if problem := too_many_skips(len(skipped), len(skipped | ran), max_skipped):
            yield problem.removesuffix(".")
