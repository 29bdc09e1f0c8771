"""This module remembers a command's count of tests, since xdist starts workers first."""

import contextlib
import dataclasses
import json
from pathlib import Path

from accelci import files
from accelci.records.model import PhaseResult
from accelci.testrun import caches
from accelci.testrun.planning import PhasePlan, SuitePlan


def _file(plan: SuitePlan, phase: PhasePlan) -> Path:
    command = phase.with_at_most(1).argv()
    return plan.cache_dir / "sizes" / caches.digest(plan.cwd, command, plan.shard, phase.only)


def _state(folders: list[str]) -> str:
    paths = sorted(path for folder in folders for path in Path(folder).glob("*.py"))
    return caches.digest([(path, path.stat().st_mtime_ns) for path in paths])


def fitted(plan: SuitePlan) -> SuitePlan:
    """Plan no more workers than tests, unless a file beside those tests has changed since."""
    return dataclasses.replace(plan, phases=tuple(_fitted(plan, phase) for phase in plan.phases))


def _fitted(plan: SuitePlan, phase: PhasePlan) -> PhasePlan:
    with contextlib.suppress(OSError, ValueError, TypeError):
        count, folders, state = json.loads(_file(plan, phase).read_text())
        if state == _state(folders):
            return phase.with_at_most(count)
    return phase


def remember(plan: SuitePlan, phase: PhasePlan, result: PhaseResult) -> None:
    with contextlib.suppress(OSError):
        _file(plan, phase).unlink(missing_ok=True)
        if 0 < result.collected <= len(phase.lanes) and not result.collection_errors:
            modules = [plan.cwd / test.id.partition("::")[0] for test in result.tests]
            folders = sorted({str(module.parent) for module in modules})
            files.write_text(
                _file(plan, phase), json.dumps([result.collected, folders, _state(folders)])
            )
