"""This module writes the JUnit files that pytest could not, and amends those that it did."""

import html
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import junitparser
from junitparser import xunit2

from accelci import files, redact
from accelci.records.model import PhaseResult, TestResult
from accelci_pytest.protocol import Outcome

_RESULTS = {
    Outcome.FAILED: junitparser.Failure,
    Outcome.ERROR: junitparser.Error,
    Outcome.UNFINISHED: junitparser.Error,
    Outcome.SKIPPED: junitparser.Skipped,
    Outcome.XFAILED: junitparser.Skipped,
}
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _xml_text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)


def _names(test: TestResult) -> tuple[str, str]:
    """Return the name and the class name that pytest gives a test in its JUnit file."""
    address, bracket, parameters = _xml_text(test.id).partition("[")
    *scopes, name = re.sub(r"\.py(?=::|$)", "", address).replace("/", ".").split("::")
    return name + bracket + parameters, ".".join(scopes)


def _is_whole(path: Path) -> bool:
    return path.exists() and path.read_bytes().rstrip().endswith(b"</testsuites>")


def mark_flaky(path: Path, phase: PhaseResult) -> None:
    """Mark the flaky tests as Maven's Surefire does, which most readers of JUnit files know."""
    if not _is_whole(path):
        return
    flaky = {_names(test) for test in phase.tests if test.outcome is Outcome.FLAKY}
    document = xunit2.JUnitXml.fromfile(str(path))
    for case in (case for suite in document for case in suite):
        if (case.name, case.classname) in flaky:
            for result in case.result:
                kind = xunit2.FlakyFailure if case.is_failure else xunit2.FlakyError
                first_try = kind(result.message, result.type)
                first_try.text = result.text
                case.remove(result)
                case.append(first_try)
    _write(path, document)


def ensure(path: Path, tests: Iterable[TestResult], seconds: float) -> None:
    """Write a file of these tests, unless pytest has left a whole one."""
    if _is_whole(path):
        return
    suite, document = xunit2.TestSuite("pytest"), xunit2.JUnitXml()
    suite.add_testcases(list(map(_case, tests)))
    suite.time = round(seconds, 3)
    document.add_testsuite(suite)
    _write(path, document)


def _case(test: TestResult) -> junitparser.TestCase:
    case = xunit2.TestCase(*_names(test), time=round(test.seconds, 3))
    if kind := _RESULTS.get(test.outcome):
        case.result = [kind(_xml_text(test.message or str(test.outcome)))]
    return case


def _write(path: Path, document: junitparser.JUnitXml) -> None:
    for suite in document:
        seconds = suite.time
        suite.update_statistics()
        suite.time = seconds  # The update adds up the tests' times, though workers overlap.
    with files.replacing(path) as scratch:
        document.write(str(scratch))


def remove_secrets(path: Path, env: Mapping[str, str]) -> None:
    text = path.read_text(encoding="utf-8", errors="replace")
    escaped = {name: html.escape(value, quote=False) for name, value in env.items()}
    if (clean := redact.known_secrets(redact.known_secrets(text, escaped), env)) != text:
        files.write_text(path, clean)
