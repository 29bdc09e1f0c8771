"""Write the JUnit files that pytest could not, and amend those that it did."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

import junitparser
from junitparser import xunit2

from accelci.known_secrets import Secrets
from accelci.records.model import TestResult
from accelci_pytest.protocol import Outcome

_RESULTS = {
    Outcome.FAILED: junitparser.Failure,
    Outcome.ERROR: junitparser.Error,
    Outcome.UNFINISHED: junitparser.Error,
    Outcome.SKIPPED: junitparser.Skipped,
    Outcome.XFAILED: junitparser.Skipped,
    Outcome.UNCHANGED: junitparser.Skipped,
    Outcome.COMPILED_ONLY: junitparser.Skipped,
    Outcome.LOWERED_ONLY: junitparser.Skipped,
}
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _xml_text(text: str) -> str:
    return _NOT_XML.sub("\ufffd", text)


def _names(test: TestResult, prefix: str | None = None) -> tuple[str, str]:
    """Return the name and the class name that pytest gives a test, under its --junit-prefix."""
    path, _, rest = test.id.partition("::")
    address, bracket, parameters = rest.partition("[")
    module = path.replace("/", ".").removesuffix(".py")
    *scopes, name = [module, *address.split("::")] if rest else [module]
    name = _NOT_XML.sub(lambda match: f"#x{ord(match[0]):02X}", name + bracket + parameters)
    return name, _xml_text(".".join([prefix, *scopes] if prefix else scopes))


def is_whole(path: Path) -> bool:
    return path.exists() and path.read_bytes().rstrip().endswith(b"</testsuites>")


def amend(
    path: Path, prefix: str | None, gone: Iterable[TestResult], changed: Iterable[TestResult]
) -> None:
    """Drop the tests that are `gone`, and give the `changed` ones their result from the record."""
    # pytest leaves a case without a name for a crashed test that a plugin has run again.
    dropped = {("", ""), *(_names(test, prefix) for test in gone)}
    waiting = {_names(test, prefix): test for test in changed}
    document = xunit2.JUnitXml()
    # Removing the cases one by one would take junitparser quadratic time.
    for old in xunit2.JUnitXml.fromfile(str(path)):
        suite = xunit2.TestSuite(old.name)
        suite.extend(list(old.iterchildren(junitparser.Properties)))
        for case in old:
            names = case.name or "", case.classname or ""
            if test := waiting.pop(names, None):
                if not case.result or test.outcome is Outcome.FLAKY:
                    dropped.add(names)  # A rerun plugin leaves a case for each attempt.
                _restate(case, test)
                suite.append(case)
            elif names not in dropped:
                suite.append(case)
        suite.time, suite.hostname, suite.timestamp = old.time, old.hostname, old.timestamp
        document.append(suite)
    suite.extend([_case(test, prefix) for test in waiting.values()])
    _write(path, document)


def _restate(case: junitparser.TestCase, test: TestResult) -> None:
    own = [result for result in case.result if not isinstance(result, junitparser.Skipped)]
    if test.outcome is Outcome.FLAKY:
        case.result = []
        # Mark a flaky test as Maven's Surefire does, which most JUnit readers understand.
        for result in own or [junitparser.Failure(_xml_text(test.message or ""))]:
            is_error = isinstance(result, junitparser.Error)
            kind = xunit2.FlakyError if is_error else xunit2.FlakyFailure
            first_try = kind(result.message, result.type)
            first_try.text = result.text
            case.append(first_try)
    elif not (own and test.outcome.is_bad):
        case.result = _results(test)
    elif test.advice:
        advice = _xml_text(f"\n\n{test.advice}")
        for result in own:
            result.message, result.text = f"{result.message}{advice}", f"{result.text}{advice}"


def add_properties(path: Path, facts: Mapping[str, str]) -> None:
    tree = ElementTree.parse(path)
    for suite in tree.iter("testsuite"):
        if (properties := suite.find("properties")) is None:
            properties = ElementTree.Element("properties")
            suite.insert(0, properties)  # The JUnit schemas require it to come first.
        for name, value in facts.items():
            ElementTree.SubElement(
                properties, "property", name=f"accelci.{name}", value=_xml_text(value)
            )
    tree.write(path, encoding="utf-8", xml_declaration=True)


def join(parts: Sequence[Path], path: Path) -> None:
    """Merge the files of several pytest processes. Do nothing if any of them is incomplete."""
    if not parts or not all(map(is_whole, parts)):
        return
    if len(parts) == 1:
        parts[0].rename(path)
        return
    tree = ElementTree.parse(parts[0])
    for part in parts[1:]:
        tree.getroot().extend(ElementTree.parse(part).getroot())
    tree.write(path, encoding="utf-8", xml_declaration=True)


def write_new(path: Path, tests: Iterable[TestResult], seconds: float) -> None:
    suite, document = xunit2.TestSuite("pytest"), xunit2.JUnitXml()
    suite.add_testcases(list(map(_case, tests)))
    suite.time = round(seconds, 3)
    document.add_testsuite(suite)
    _write(path, document)


def _case(test: TestResult, prefix: str | None = None) -> junitparser.TestCase:
    case = xunit2.TestCase(*_names(test, prefix), time=round(test.seconds, 3))
    _restate(case, test)
    return case


def _results(test: TestResult) -> list[junitparser.junitparser.FinalResult]:
    if test.outcome not in _RESULTS:
        return []
    message = _xml_text(test.message or test.skip_reason or str(test.outcome))
    if test.outcome.had_stand_ins:
        kind = f"accelci.{test.outcome}".replace(" ", "-")
        return [junitparser.Skipped(f"{test.outcome}: {message}", kind)]
    if test.outcome is Outcome.UNCHANGED:
        return [junitparser.Skipped(message, "accelci.unchanged")]
    return [_RESULTS[test.outcome](message)]


def _write(path: Path, document: junitparser.JUnitXml) -> None:
    for suite in document:
        seconds = suite.time
        suite.update_statistics()
        suite.time = seconds  # The update adds up the tests' times, though workers overlap.
    document.write(str(path))


def without_secrets(document: bytes, secrets: Secrets) -> bytes | None:
    """Redact the decoded values of an XML file. Return None for one that is not XML."""
    decoded = html.unescape(document.decode(errors="replace"))
    if secrets.hide(decoded) == decoded:
        return document
    try:
        root = ElementTree.fromstring(document)
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    for element in root.iter():
        element.text = element.text and secrets.hide(element.text)
        element.tail = element.tail and secrets.hide(element.tail)
        for key, value in element.items():
            is_name = key in ("name", "classname", "file")
            element.set(key, secrets.hide_in_name(value) if is_name else secrets.hide(value))
    redacted: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return redacted
