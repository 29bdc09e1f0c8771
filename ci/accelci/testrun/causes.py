"""Print a run's failures, grouped by cause."""

import linecache
import re
from collections.abc import Sequence
from pathlib import Path

from accelci import log
from accelci.records.model import TestResult
from accelci.testrun import diagnosis

MAX_CAUSES, MAX_TESTS, MAX_MESSAGE_LINES = 10, 4, 12
_MAX_LINE_LENGTH = 400
_NOTE_OF_JAX = re.compile(r"-+\nFor simplicity, JAX has removed its internal frames.*")


def _is_module(test: TestResult) -> bool:
    return "::" not in test.id


def _cause(test: TestResult) -> object:
    """Return the key that groups failures: the failing line and its message without numbers.

    All failed assertions of a line are one cause. So are equal import errors wherever they occur,
    and all failures that are due to precision.
    """
    if test.advice == diagnosis.PRECISION:
        return test.advice
    if _is_module(test) or test.headline.startswith(("ModuleNotFoundError", "ImportError")):
        return test.headline
    without_numbers = "" if test.is_assertion else re.sub(r"\d+", "", test.headline)
    return test.file, test.line, without_numbers


def show(failures: Sequence[TestResult], root: Path, is_brief: bool) -> None:
    """Print each group. `is_brief` gives only headlines, for when pytest has printed the rest."""
    groups: dict[object, list[TestResult]] = {}
    for test in failures:
        groups.setdefault(_cause(test), []).append(test)
    # A module that does not import comes first, since it hides all of its tests.
    ordered = sorted(groups.values(), key=lambda tests: (not _is_module(tests[0]), -len(tests)))
    for tests in ordered[:MAX_CAUSES]:
        log.info("")
        for test in tests[:MAX_TESTS]:
            log.info(f"{test.outcome.upper()} {test.id}", log.Colour.RED)
        if len(tests) > MAX_TESTS:
            log.info(f"and {len(tests) - MAX_TESTS} more with this cause", log.Colour.RED)
        if any(test.message != tests[0].message for test in tests):
            log.info("  Their messages differ. The first one is:")
        if is_brief:
            log.info(f"  {tests[0].headline}")
        else:
            _show_message(tests[0], root)
        for advice in list(dict.fromkeys(test.advice for test in tests if test.advice))[:MAX_TESTS]:
            sentences, *to_paste = advice.split("\n")
            lines = [
                log.wrapped(sentences, "  ", hanging=""),
                *(f"    {line}" for line in to_paste),
            ]
            log.info("\n".join(lines), log.Colour.YELLOW)
    if others := ordered[MAX_CAUSES:]:
        count = sum(map(len, others))
        log.info(f"\n{count} more tests failed, for {len(others)} other causes that run.json has.")


def _show_message(test: TestResult, root: Path) -> None:
    message = _NOTE_OF_JAX.sub("", (test.message or "").removesuffix(test.advice or ""))
    lines = [line[:_MAX_LINE_LENGTH] for line in message.splitlines() if line.strip()]
    if len(lines) > MAX_MESSAGE_LINES:
        lines[MAX_MESSAGE_LINES:] = ["..."]
    for file, number in test.frames:
        lines.append(f"  {file}:{number}: {linecache.getline(str(root / file), number).strip()}")
    log.info(log.wrapped("\n".join(lines), "  ", hanging=""))
