"""Divide the matrix between the jobs of the workflow's file, and say which waits for which.

Most runners share the stages `test` and `hardware`. Services, secrets and `needs` cannot vary
within a job of the file, so a runner with any of those has a stage of its own.
"""

import dataclasses
import graphlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci import config
from accelci.ci_providers.interface import CHANGES, MATRIX, MatrixJob, Stage
from accelci.config.ci import Runner
from accelci.errors import UsageError, suggestion
from accelci.workflow.matrix import MatrixEntry, accelerator_of

TEST, HARDWARE = "test", "hardware"


@dataclass(frozen=True)
class DueJobs:
    """The jobs that an event calls for."""

    by_stage: Sequence[tuple[Stage, Sequence[MatrixJob]]]  # A stage follows those that it needs.
    held: Sequence[MatrixJob]  # Not started until the pull request has the hardware label.

    @property
    def started(self) -> list[MatrixJob]:
        return [job for _, jobs in self.by_stage for job in jobs]


def _uses_hardware(runner: Runner) -> bool:
    return accelerator_of(runner).is_scarce and not (runner.simulate or runner.cuda_builds)


def _direct_needs(number: int, runners: Sequence[Runner]) -> list[int]:
    """Return the indexes of the runners that runner `number` names in `needs`."""
    others = {other: runner.known_as for other, runner in enumerate(runners) if other != number}
    for name in runners[number].needs:
        if name not in others.values():
            hint = suggestion(name, dict.fromkeys(others.values())) if others else "Remove it."
            raise UsageError(f"runners[{number}].needs: no other runner is named {name!r}. {hint}")
    return [other for other, name in others.items() if name in runners[number].needs]


def _transitive_needs(runners: Sequence[Runner]) -> dict[int, set[int]]:
    """Map each runner to all that it needs, directly or not. Keys are in topological order."""
    direct = {number: _direct_needs(number, runners) for number in range(len(runners))}
    waits: dict[int, set[int]] = {}
    try:
        for number in graphlib.TopologicalSorter(direct).static_order():
            waits[number] = set(direct[number]).union(*(waits[other] for other in direct[number]))
    except graphlib.CycleError as error:
        circle = " needs ".join(runners[number].known_as for number in reversed(error.args[1]))
        raise UsageError(f"Runners wait in a circle: {circle}. Remove one of those.") from None
    return waits


def _own_stage_names(runners: Sequence[Runner]) -> dict[int, str]:
    needed = set[int]().union(*_transitive_needs(runners).values())
    names: dict[int, str] = {}
    for number, runner in enumerate(runners):
        if runner.needs or runner.services or runner.secrets or number in needed:
            name = base = "runner_" + re.sub(r"[^a-z0-9]+", "_", runner.known_as.lower())[:60]
            repeat = 1
            while name in names.values():
                repeat += 1
                name = f"{base}_{repeat}"
            names[number] = name
    return names


def of_workflow(settings: config.Settings) -> list[Stage]:
    """List the stages, each after those that it needs."""
    runners = settings.runners
    if any(runner.only_changed for runner in runners) and not settings.workflow.hardware_last:
        raise UsageError(
            "only-changed needs the simulated jobs' results before a hardware job starts. "
            "Remove workflow.hardware-last = false."
        )
    waits, names = _transitive_needs(runners), _own_stage_names(runners)
    own = [number for number in waits if number in names]
    # Hardware cannot wait for a runner that itself waits for hardware.
    late = [n for n in own if any(_uses_hardware(runners[each]) for each in (n, *waits[n]))]
    early = [number for number in own if number not in late]
    before_hardware = [TEST, *(names[number] for number in early)]

    def own_stage(number: int) -> Stage:
        runner = runners[number]
        needs = [names[other] for other in sorted(waits[number])]
        if number in late and settings.workflow.hardware_last:
            needs = before_hardware + needs
        return Stage(
            names[number],
            list(dict.fromkeys(needs)),
            _uses_hardware(runner),
            {name: _given_keys(dataclasses.asdict(s)) for name, s in runner.services.items()},
            list(dict.fromkeys(runner.secrets)),
            _listed_by([runner]),
        )

    sharing = [runner for number, runner in enumerate(runners) if number not in names]
    hardware = Stage(HARDWARE, before_hardware, is_hardware=True, listed_by=_listed_by(sharing))
    return [Stage(TEST), *map(own_stage, early), hardware, *map(own_stage, late)]


def _listed_by(runners: Sequence[Runner]) -> str:
    return CHANGES if any(runner.only_changed for runner in runners) else MATRIX


def changes_stage(settings: config.Settings) -> Stage | None:
    """Return the stage that chooses the tests of `only-changed` runners, if there are any."""
    if _listed_by(settings.runners) != CHANGES:
        return None
    return Stage(CHANGES, next(s.needs for s in of_workflow(settings) if s.name == HARDWARE))


def jobs_before_changes(
    entries: Sequence[MatrixEntry], settings: config.Settings
) -> list[MatrixJob]:
    choice, by_stage = changes_stage(settings), due(entries, settings, None, False).by_stage
    return [
        job for stage, jobs in by_stage if choice and stage.name in choice.needs for job in jobs
    ]


def _given_keys(table: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in table.items() if value}


def due(
    entries: Sequence[MatrixEntry],
    settings: config.Settings,
    event: str | None,
    holds_hardware: bool,
) -> DueJobs:
    """Sort the event's jobs into their stages. Without an event, every job is due."""
    runners, own_names = settings.runners, _own_stage_names(settings.runners)

    def stage_of(runner: Runner) -> str:
        is_last = _uses_hardware(runner) and settings.workflow.hardware_last
        own = (name for number, name in own_names.items() if runners[number] is runner)
        return next(own, HARDWARE if is_last else TEST)

    wanted = [entry for entry in entries if event is None or event in entry.events]
    by_stage, held, held_stages = [], [], set[str]()
    for stage in of_workflow(settings):
        jobs = []
        for entry in wanted:
            if stage_of(entry.runner) != stage.name:
                continue
            waits_for_held = not held_stages.isdisjoint(stage.needs)
            if holds_hardware and (_uses_hardware(entry.runner) or waits_for_held):
                held.append(entry.job)
                held_stages.add(stage.name)
            else:
                jobs.append(entry.job)
        by_stage.append((stage, jobs))
    return DueJobs(by_stage, held)
