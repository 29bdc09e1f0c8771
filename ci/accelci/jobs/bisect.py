"""Find the first version or nightly date at which some tests change outcome."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from accelci import config, log
from accelci.account.objections import TestsFailed
from accelci.errors import Unavailable, UsageError
from accelci.flavors import candidates, interpreter
from accelci.jobs import recording, test, venv
from accelci.jobs.bisect_state import BisectState, Question
from accelci.jobs.libtpu_choice import LibtpuChoice
from accelci.testrun import hardware

NAME = "bisect"


def search(points: Sequence[str], first: bool, passes: Callable[[str], bool | None]) -> list[str]:
    """Return the two points around the change, and between them any that could not be tested.

    `first` is the outcome at `points[0]`. `passes` returns None for a point that it cannot test.
    """
    low, high, skipped = 0, len(points) - 1, set[int]()
    while untried := [index for index in range(low + 1, high) if index not in skipped]:
        middle = untried[len(untried) // 2]
        outcome = passes(points[middle])
        if outcome is None:
            skipped.add(middle)
        elif outcome == first:
            low = middle
        else:
            high = middle
    return list(points[low : high + 1])


def bisect(project: config.Project, question: Question, restart: bool) -> None:
    project = project.for_investigation()
    good, bad = _point(question, question.good, "--good"), _point(question, question.bad, "--bad")
    if good == bad:
        raise UsageError("--good and --bad are the same.")
    if question.package == "libtpu" and not config.uses_libtpu(question.accelerator):
        raise UsageError("libtpu is in TPU venvs only. Pass --accelerator tpu.")
    low, high = sorted([good, bad])
    base = interpreter.find(question.python or project.settings.python)
    with venv.scratch(project, NAME, base) as python:
        project, question = _at_one_level(project, question, python)
        given = venv.gather(project, question.flavor, question.accelerator, python)
        given = dataclasses.replace(given, has_libtpu=question.options.no_libtpu is None)
        if question.package == "jax" and given.is_jax_itself:
            raise UsageError("jax comes from this checkout. Use `git bisect`, or --package jaxlib.")
        if question.package == "nightly":
            between: Sequence[object] = candidates.dates(given, low, high)
        else:
            between = candidates.versions(given, question.package, low, high)
        trials = _Trials(project, question, python, restart)
        log.info(f"{len(between)} candidates lie between {low} and {high}.")
        for end, flag, expected in ((good, "--good", True), (bad, "--bad", False)):
            if trials.passes(str(end)) != expected:
                result = "fail" if expected else "pass"
                raise UsageError(
                    f"The tests {result} with {flag} {end}. Check both ends and the tests."
                )
        points = list(map(str, [low, *between, high]))
        before, *skipped, after = search(points, low == good, trials.passes_or_skip)
    old, new = ("good", "bad") if low == good else ("bad", "good")
    log.table([(point, trials.describe(point)) for point in points if trials.describe(point)])
    log.info(f"Last {old} {question.package}: {before}\nFirst {new} {question.package}: {after}")
    if skipped:
        raise Unavailable(f"The change may lie in what could not be tested: {', '.join(skipped)}.")


def _at_one_level(
    project: config.Project, question: Question, python: Path
) -> tuple[config.Project, Question]:
    """Fix the simulation's level for all trials, since another level could change an outcome."""
    accelerator, options = question.accelerator, question.options
    is_simulated = hardware.would_simulate(project, accelerator, options, os.environ)
    needed_by = "--package libtpu" if question.package == "libtpu" else None
    choice = LibtpuChoice(project, accelerator, is_simulated, options.no_libtpu, needed_by)
    if needed_by is None:  # Otherwise each trial looks for its own version.
        choice.check_availability(venv.VenvRequest(question.flavor), python)
    if choice.absence is None or not is_simulated:
        return project, question
    # The setting is a part of the key under which the outcomes are kept.
    settings = dataclasses.replace(project.settings, libtpu=False)
    options = dataclasses.replace(options, no_libtpu=choice.absence)
    return (
        dataclasses.replace(project, settings=settings),
        dataclasses.replace(question, options=options),
    )


def _point(question: Question, text: str, place: str) -> Any:
    if question.package == "nightly":
        return config.parse_date(text, place)
    try:
        if "." in text:
            return Version(text)
    except InvalidVersion:
        pass
    raise UsageError(f"{place}: {text!r} is not a version. For dates, pass --package nightly.")


class _Trials:
    """Run the tests at a version or date, and save the outcome so that a bisect can resume."""

    def __init__(
        self, project: config.Project, question: Question, python: Path, restart: bool
    ) -> None:
        self._project, self._question, self._python = project, question, python
        self._state = BisectState(project, question, recording.artifacts_folder(project, NAME))
        self._outcomes = {} if restart else self._state.read()
        self._skipped: set[str] = set()
        if self._outcomes:
            log.info(f"Resuming with {len(self._outcomes)} outcomes; --restart drops them.")

    def describe(self, point: str) -> str:
        if point in self._outcomes:
            return "good" if self._outcomes[point] else "bad"
        return "skipped" if point in self._skipped else ""

    def passes_or_skip(self, point: str) -> bool | None:
        try:
            return self.passes(point)
        except (Unavailable, UsageError) as error:  # Both ends ran, so it is this point's fault.
            log.warning(f"Skipping {point}: {error}")
            self._skipped.add(point)
            return None

    def passes(self, point: str) -> bool:
        if point not in self._outcomes:
            log.info(f"\nTrying {self._question.package} {point}")
            try:
                test.test(self._job(point))
                self._outcomes[point] = True
            except TestsFailed:
                self._outcomes[point] = False
            self._state.write(self._outcomes)
        return self._outcomes[point]

    def _job(self, point: str) -> test.TestJob:
        question, settings = self._question, self._project.settings
        changes: dict[str, Any] = {question.package: point}
        if question.package == "nightly":
            changes = {"jax": "nightly", "nightly_date": config.parse_date(point, "")}
        elif question.package == "jax":
            changes["nightly_date"] = None
        flavor = dataclasses.replace(settings.flavors[question.flavor], **changes)
        settings = dataclasses.replace(settings, flavors={question.flavor: flavor})
        return test.TestJob(
            dataclasses.replace(self._project, settings=settings),
            NAME,
            question.accelerator,
            self._python,
            question.options,
            venv.VenvRequest(question.flavor),
            libtpu_needed_by=None if question.options.no_libtpu else "This bisect",
            is_strict=True,  # A simulation that has broken would pass every test.
        )
