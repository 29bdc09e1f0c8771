import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from accelci import log
from accelci.errors import UsageError
from accelci.flavors import lockfile, oldest


@st.composite
def entries(draw):
    name = draw(st.sampled_from(["jax", "jax-cuda13-pjrt", "source"]))
    version = draw(st.sampled_from(["1", "0.0.53.3", "2.0rc1", "0.1.dev20261224+nightly"]))
    hashes = draw(
        st.lists(st.binary(min_size=1).map(lambda data: f"sha256:{data.hex()}"), max_size=3)
    )
    source = draw(st.none() | st.sampled_from(lockfile.SOURCES))
    return lockfile.Entry(f"{name}=={version}", name, Version(version), tuple(hashes), source)


@given(st.lists(entries()))
def test_a_lock_reads_back(entries):
    lock = lockfile.Lock({"flavor": "nightly+oldest_supported_libtpu"}, tuple(entries))
    assert lockfile.parse(str(lock), "lock") == lock


@pytest.mark.parametrize("line", ["jax>=0.9", "jax", "jax==0.9.*", "--index-url http://x", "{}"])
def test_a_lock_holds_pins_alone(line):
    with pytest.raises(UsageError, match=r"lock, line 3: .* is not a pinned requirement"):
        lockfile.parse(f"six==1.0 \\\n  --hash=sha256:ab\n{line}\n", "lock")


def test_a_newer_format_is_refused():
    with pytest.raises(UsageError, match="Upgrade accelci"):
        lockfile.parse("# accelci-lock: 2\n", "lock")


@pytest.mark.parametrize(
    ("pin", "limit"),
    [("==0.0.44.*", "<0.0.45"), ("==0.0.42.1", "<=0.0.42.1"), ("~=0.0.9", "<0.1"), (">=1", "")],
)
def test_the_oldest_libtpu_is_never_newer_than_the_pin(pin, limit):
    assert oldest.not_newer_than(SpecifierSet(pin)) == SpecifierSet(limit)


def test_text_is_never_a_log_command(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    shown = log.plain("a::b\n ::error::x ##vso[task.complete] ##[group]\r\x1b")
    assert shown == "a::b\n : :error::x # #vso[task.complete] # #[group]\\r\\x1b"


def test_a_marker_cannot_pose_as_a_url():
    lock = lockfile.parse('a==1 ; os_name != " @ "\nb @ https://host/b.whl\n./c', "lock")
    assert [entry.is_direct for entry in lock.entries] == [False, True, True]


PIECES = ["./a", "b==1", "c @ https://h/c", "-e ", " ; os_name=='x'", " --hash=sha256:ab", "-i x"]
SEPARATORS = [" ", "\n", "\r", "\\\n", "\\\r", "\x0b", "\x0c", "\x85", "\u2028", "\0", " #"]


@given(st.lists(st.sampled_from(PIECES + SEPARATORS), max_size=8).map("".join))
def test_uv_gets_one_line_for_each_entry_and_no_option(text):
    try:
        lock = lockfile.parse(text, "lock")
    except UsageError:
        return
    for entry in lock.entries:
        (line,) = entry.for_uv().splitlines()
        assert re.fullmatch(r"([\w.]\S*|c ?@ \S+)( --hash=\S+)*", line)
