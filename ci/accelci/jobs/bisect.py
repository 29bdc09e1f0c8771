"""`bisect`: the first version or nightly date at which some tests change outcome."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from accelci import config, files, log
from accelci.errors import Unavailable, UsageError
from accelci.flavors import candidates, interpreter
from accelci.jobs import recording, test, venv
from accelci.testrun import replay
from accelci.testrun.options import SuiteOptions
from accelci.testrun.verdict import TestsFailed

NAME = "bisect"
STATE_VERSION = 1
_INPUTS = (".py", ".toml", ".ini", ".cfg", ".in", "requirements.txt")


@dataclass(frozen=True)
class Question:
    package: str  # jax, jaxlib, libtpu, or nightly for all of them by date.
    good: str
    bad: str
    flavor: str
    accelerator: config.Accelerator
    python: str | None
    options: SuiteOptions


def search(points: Sequence[str], first: bool, passes: Callable[[str], bool | None]) -> list[str]:
    """From the last point like the first to the first one unlike it. Those between were skipped."""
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
    good, bad = (_point(question, getattr(question, end), f"--{end}") for end in ("good", "bad"))
    if good == bad:
        raise UsageError("--good and --bad are the same.")
    if question.package == "libtpu" and question.accelerator != "tpu":
        raise UsageError("libtpu is in TPU venvs only. Pass --accelerator tpu.")
    low, high = sorted([good, bad])
    base = interpreter.find(question.python or project.settings.python)
    with venv.scratch(project, NAME, base) as python:
        given = venv.gather(project, question.flavor, question.accelerator, python)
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
    """Runs the tests at a point, and remembers the outcome so that a bisect can be resumed."""

    def __init__(
        self, project: config.Project, question: Question, python: Path, restart: bool
    ) -> None:
        self._project, self._question, self._python = project, question, python
        self._path = recording.artifacts_folder(project, NAME) / "bisect.json"
        # Not the ends: outcomes stay true when the user widens the range.
        subject = (
            dataclasses.replace(question, good="", bad=""),
            project.settings,
            _sources(project),
            replay.variables(os.environ, project.settings),
        )
        self._key = hashlib.sha256(repr(subject).encode()).hexdigest()
        self._outcomes: dict[str, bool] = {}
        self._skipped: set[str] = set()
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            state = json.loads(self._path.read_text())
            if not restart and (state["version"], state["key"]) == (STATE_VERSION, self._key):
                self._outcomes = dict(state["outcomes"])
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
            state = {"version": STATE_VERSION, "key": self._key, "outcomes": self._outcomes}
            files.write_text(self._path, json.dumps(state, indent=1))
        return self._outcomes[point]

    def _job(self, point: str) -> test.SuiteJob:
        question, settings = self._question, self._project.settings
        changes: dict[str, Any] = {question.package: point}
        if question.package == "nightly":
            changes = {"jax": "nightly", "nightly_date": config.parse_date(point, "")}
        elif question.package == "jax":
            changes["nightly_date"] = None
        flavor = dataclasses.replace(settings.flavors[question.flavor], **changes)
        # A libtpu that does not load would pass every simulated test.
        settings = dataclasses.replace(
            settings, flavors={question.flavor: flavor}, require_compile_check=True
        )
        project = dataclasses.replace(self._project, settings=settings)
        request = venv.VenvRequest(question.flavor)
        return test.SuiteJob(
            project, NAME, question.accelerator, self._python, question.options, request
        )


def _sources(project: config.Project) -> list[tuple[str, int]]:
    """Changes when code, config or requirements are edited, with or without git."""
    found = []
    for folder, folders, names in os.walk(project.root):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name != "build"
        )
        paths = (Path(folder, name) for name in sorted(names) if name.endswith(_INPUTS))
        found += [(str(path), path.lstat().st_mtime_ns) for path in paths]
    return found
