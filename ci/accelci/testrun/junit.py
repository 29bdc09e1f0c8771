"""JUnit files: one for a phase whose pytest wrote none, and marks for flaky tests."""

import html
import re
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from accelci import files, redact
from accelci.record import Phase, Test

_TAGS = {
    "failed": "failure",
    "error": "error",
    "unfinished": "error",
    "skipped": "skipped",
    "xfailed": "skipped",
}
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _names(test: Test) -> dict[str, str]:
    address, bracket, parameters = test.id.partition("[")
    *scopes, name = re.sub(r"\.py(?=::|$)", "", address).replace("/", ".").split("::")
    return {"classname": ".".join(scopes), "name": name + bracket + parameters}


def _is_whole(path: Path) -> bool:
    return path.exists() and path.read_bytes().rstrip().endswith(b"</testsuites>")


def mark_flaky(path: Path, phase: Phase) -> None:
    """As Maven's Surefire does, whose format most readers of JUnit files know."""
    if not _is_whole(path):
        return
    flaky = [_names(test) for test in phase.tests if test.outcome == "flaky"]
    root = ElementTree.parse(path).getroot()
    for case in root.iter("testcase"):
        if {key: case.get(key) for key in ("classname", "name")} in flaky:
            for result in case:
                result.tag = {"failure": "flakyFailure", "error": "flakyError"}.get(
                    result.tag, result.tag
                )
    _write(path, root)


def ensure(path: Path, phase: Phase) -> None:
    if _is_whole(path):
        return
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="pytest", time=f"{phase.seconds:.3f}")
    for test in phase.collection_errors + phase.tests:
        case = ElementTree.SubElement(suite, "testcase", _names(test), time=f"{test.seconds:.3f}")
        if tag := _TAGS.get(test.outcome):
            ElementTree.SubElement(case, tag, message=test.message or test.outcome)
    _write(path, root)


def _write(path: Path, root: ElementTree.Element) -> None:
    totals = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for suite in root:
        for attribute, query in totals.items():
            suite.set(attribute, str(len(suite.findall(query))))
    files.write_text(path, _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode")))


def remove_secrets(path: Path, env: Mapping[str, str]) -> None:
    text = path.read_text(encoding="utf-8", errors="replace")
    escaped = {name: html.escape(value, quote=False) for name, value in env.items()}
    if (clean := redact.known_secrets(text, escaped)) != text:
        files.write_text(path, clean)
