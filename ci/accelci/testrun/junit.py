"""A JUnit file for a phase whose pytest did not live to write one."""

import re
from pathlib import Path
from xml.etree import ElementTree

from accelci import files
from accelci.record import Phase

_TAGS = {
    "failed": "failure",
    "error": "error",
    "unfinished": "error",
    "skipped": "skipped",
    "xfailed": "skipped",
}
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def ensure(path: Path, phase: Phase) -> None:
    if path.exists() and path.read_bytes().rstrip().endswith(b"</testsuites>"):
        return
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="pytest", time=f"{phase.seconds:.3f}")
    for test in phase.collection_errors + phase.tests:
        address, bracket, parameters = test.id.partition("[")
        *scopes, name = re.sub(r"\.py(?=::|$)", "", address).replace("/", ".").split("::")
        names = {"classname": ".".join(scopes), "name": name + bracket + parameters}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{test.seconds:.3f}")
        if tag := _TAGS.get(test.outcome):
            ElementTree.SubElement(case, tag, message=test.message or test.outcome)
    totals = {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }
    for attribute, query in totals.items():
        suite.set(attribute, str(len(suite.findall(query))))
    files.write_text(path, _NOT_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode")))
