"""This module writes the JUnit files that pytest could not, and amends those that it did."""

import html
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import junitparser
from junitparser import xunit2

from accelci import files, redact
from accelci.records.model import TestResult
from accelci_pytest.protocol import Outcome

_RESULTS = {
    Outcome.FAILED: junitparser.Failure,
    Outcome.ERROR: junitparser.Error,
    Outcome.UNFINISHED: junitparser.Error,
    Outcome.SKIPPED: junitparser.Skipped,
    Outcome.XFAILED: junitparser.Skipped,
    Outcome.COMPILED_ONLY: junitparser.Skipped,
    Outcome.LOWERED_ONLY: junitparser.Skipped,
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


def _change(
    path: Path,
    tests: Iterable[TestResult],
    change: Callable[[junitparser.TestCase, TestResult], None],
) -> None:
    by_names = {_names(test): test for test in tests}
    if not by_names or not _is_whole(path):
        return
    document = xunit2.JUnitXml.fromfile(str(path))
    for case in (case for suite in document for case in suite):
        if test := by_names.get((case.name, case.classname)):
            change(case, test)
    _write(path, document)


def mark_flaky(path: Path, tests: Iterable[TestResult]) -> None:
    """Mark these tests as Maven's Surefire does, which most readers of JUnit files know."""

    def mark(case: junitparser.TestCase, _: TestResult) -> None:
        for result in case.result:
            kind = xunit2.FlakyFailure if case.is_failure else xunit2.FlakyError
            first_try = kind(result.message, result.type)
            first_try.text = result.text
            case.remove(result)
            case.append(first_try)

    _change(path, tests, mark)


def restate(path: Path, tests: Iterable[TestResult]) -> None:
    """Give these tests the outcome and the message that the record has."""

    def replace(case: junitparser.TestCase, test: TestResult) -> None:
        case.result = _results(test)

    _change(path, tests, replace)


def add_advice(path: Path, tests: Iterable[TestResult]) -> None:
    def add(case: junitparser.TestCase, test: TestResult) -> None:
        advice = _xml_text(f"\n\n{test.advice}")
        for result in case.result:
            result.message, result.text = f"{result.message}{advice}", f"{result.text}{advice}"

    _change(path, tests, add)


def add_properties(path: Path, facts: Mapping[str, str]) -> None:
    if not _is_whole(path):
        return
    tree = ElementTree.parse(path)
    for suite in tree.iter("testsuite"):
        if (properties := suite.find("properties")) is None:
            suite.insert(
                0, properties := ElementTree.Element("properties")
            )  # Schemas want it first.
        for name, value in facts.items():
            ElementTree.SubElement(
                properties, "property", name=f"accelci.{name}", value=_xml_text(value)
            )
    with files.replacing(path) as scratch:
        tree.write(scratch, encoding="utf-8", xml_declaration=True)


def remove(path: Path, tests: Iterable[TestResult]) -> None:
    if not (names := set(map(_names, tests))) or not _is_whole(path):
        return
    document = xunit2.JUnitXml()
    # Removing the cases one by one would take junitparser a time of the square of their number.
    for old in xunit2.JUnitXml.fromfile(str(path)):
        suite = xunit2.TestSuite(old.name)
        suite.extend(
            [
                *old.iterchildren(junitparser.Properties),
                *(c for c in old if (c.name, c.classname) not in names),
            ]
        )
        suite.time, suite.hostname, suite.timestamp = old.time, old.hostname, old.timestamp
        document.append(suite)
    _write(path, document)


def join(parts: Sequence[Path], path: Path) -> None:
    """Make one file of several pytests' files. If one is not whole, leave the job to `ensure`."""
    if parts == [path]:
        return
    if not parts or not all(map(_is_whole, parts)):
        path.unlink(missing_ok=True)
        return
    tree = ElementTree.parse(parts[0])
    for part in parts[1:]:
        tree.getroot().extend(ElementTree.parse(part).getroot())
    with files.replacing(path) as scratch:
        tree.write(scratch, encoding="utf-8", xml_declaration=True)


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
    case.result = _results(test)
    return case


def _results(test: TestResult) -> list[junitparser.junitparser.FinalResult]:
    if test.outcome not in _RESULTS:
        return []
    message = _xml_text(test.message or test.skip_reason or str(test.outcome))
    if test.outcome.had_stand_ins:
        kind = f"accelci.{test.outcome}".replace(" ", "-")
        return [junitparser.Skipped(f"{test.outcome}: {message}", kind)]
    return [_RESULTS[test.outcome](message)]


def _write(path: Path, document: junitparser.JUnitXml) -> None:
    for suite in document:
        seconds = suite.time
        suite.update_statistics()
        suite.time = seconds  # The update adds up the tests' times, though workers overlap.
    with files.replacing(path) as scratch:
        document.write(str(scratch))


def hide_secrets(path: Path, secrets: redact.Secrets) -> None:
    """pytest writes the file itself, so its values are decoded, redacted and encoded again."""
    if not _is_whole(path):
        path.unlink(missing_ok=True)
        return
    decoded = html.unescape(path.read_text(encoding="utf-8", errors="replace"))
    if secrets.hide(decoded) == decoded:
        return
    tree = ElementTree.parse(path)
    for element in tree.iter():
        element.text = element.text and secrets.hide(element.text)
        for key, value in element.items():
            element.set(
                key, secrets.hide(value) if key == "message" else secrets.hide_in_name(value)
            )
    with files.replacing(path) as scratch:
        tree.write(scratch, encoding="utf-8", xml_declaration=True)
