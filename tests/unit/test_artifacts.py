"""No artifact keeps a secret, or overwrites another file."""

import io
from pathlib import PurePosixPath
from xml.etree import ElementTree

import pytest

from accelci.known_secrets import Secrets
from accelci.records.artifacts import Artifacts

SECRET = "Leak<&>'1234"


@pytest.fixture
def add(tmp_path):
    door = Artifacts(tmp_path, Secrets([{"DB_PASSWORD": SECRET, "PGPASSWORD": "testcase"}]))
    return lambda name, data: door.add(PurePosixPath(name), io.BytesIO(data))


def test_each_kind_of_file_loses_its_secrets_and_nothing_else(tmp_path, add):
    case = ElementTree.Element("testcase", name="testcase", message=SECRET)
    add("junit.xml", ElementTree.tostring(case))
    add("cut.xml", ElementTree.tostring(case)[:-2])
    add("log.txt", b"\xff\r\n%s\r\n" % SECRET.encode())
    add("core.bin", b"\0%s\0" % SECRET.encode())
    add("nul.log", b"\0 https://me:Leak@host hf_Leak" + b"a" * 30)
    add(f"{SECRET}.txt", b"")
    assert [p.name for p in tmp_path.iterdir() if b"Leak" in p.read_bytes() + bytes(p)] == []
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (root.tag, root.attrib) == ("testcase", {"name": "testcase", "message": "****"})
    assert (tmp_path / "log.txt").read_bytes() == b"\xff\r\n****\r\n"
    assert (tmp_path / "core.bin").read_bytes() == b"\0" + b"*" * len(SECRET) + b"\0"


def test_no_file_takes_the_place_of_another(tmp_path, add):
    names = ["a.log", "a.log", "a.log/b", "a.log/c", "d/e", "d"]
    for number, name in enumerate(names):
        add(name, b"%d" % number)
    found = {
        p.read_text(): str(p.relative_to(tmp_path)) for p in tmp_path.rglob("*") if p.is_file()
    }
    assert [found[key] for key in "012345"] == [
        *("a.log", "a.2.log", "a.3.log/b", "a.3.log/c", "d/e", "d.2")
    ]
