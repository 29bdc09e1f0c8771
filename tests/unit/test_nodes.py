import base64
import datetime
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci.cluster import chips, commands, login, mpi, nodes
from accelci.cluster.lease import Lease
from accelci.cluster.nodes import Node
from accelci.cluster.providers import azure_login
from accelci.config import values
from accelci.config.cluster import Cluster
from accelci.errors import UsageError

CLUSTER = Cluster("ssh", user="ci")


def test_every_way_to_write_a_host():
    lines = ["# a slice", "", "W0.example, me@w1:2222", "10.0.0.5 Alpha", "[::1]:23 slots=4"]
    assert nodes.parse_hosts([*lines, "127.0.0.1:1,127.0.0.1:2"], CLUSTER, "hosts") == [
        Node("w0.example", "w0.example", "ci"),
        Node("w1", "w1", "me", 2222),
        Node("alpha", "10.0.0.5", "ci"),
        Node("__1", "::1", "ci", 23),
        Node("127.0.0.1-1", "127.0.0.1", "ci", 1),
        Node("127.0.0.1-2", "127.0.0.1", "ci", 2),
    ]


@pytest.mark.parametrize("line", ["a b", "a;b", "-x", "a:0", "a:70000", "10.0.0", "..", "a,A", "*"])
def test_bad_hosts(line):
    with pytest.raises(UsageError, match=r"is not a host|twice"):
        nodes.parse_hosts([line], CLUSTER, "hosts")


@given(st.lists(st.text("ab1.:@[]-_, #%/$\n'", max_size=12), max_size=4))
def test_a_host_that_is_accepted_is_one_harmless_word(lines):
    try:
        found = nodes.parse_hosts(lines, CLUSTER, "hosts")
    except UsageError:
        return
    assert len({node.name for node in found}) == len(found) > 0
    for node in found:
        assert nodes.HOST_NAME.fullmatch(node.name)
        assert nodes.is_address(node.address) or nodes.HOST_NAME.fullmatch(node.address)


ADDRESSES, NAMES = st.sampled_from(["10.0.0.1", "10.0.0.2", "::1"]), st.sampled_from("abcd")


@given(
    st.lists(st.tuples(ADDRESSES, st.lists(NAMES, min_size=1))), st.dictionaries(NAMES, ADDRESSES)
)
def test_host_entries_replace_stale_ones_and_nothing_else(before, wanted):
    def pairs(text):
        return {(name, line.split()[0]) for line in text.splitlines() for name in line.split()[1:]}

    text = "\r\n".join(f"{address}\t{' '.join(names)}" for address, names in before)
    listed = [Node(name, address) for name, address in wanted.items()]
    after = login.with_entries(text, listed)
    assert pairs(after) == {p for p in pairs(text) if p[0] not in wanted} | set(wanted.items())
    assert login.with_entries(after, listed) == after


@pytest.mark.parametrize(
    ("run", "parts"),
    [
        ("python -u -X dev a.py -m", ("python -u -X dev", "a.py -m")),
        ("/v/bin/python3.12 -mpkg x", ("/v/bin/python3.12", "-m pkg x")),
        ("v/pytest -k a", ("v/python3", "-m pytest -k a")),
        ("python -um pkg", ("python -u", "-m pkg")),
        ("python -u", None),
        ("./train.sh", None),
    ],
)
def test_python_commands(run, parts):
    found = commands.split_python(run.split())
    assert (found and tuple(map(" ".join, found))) == parts


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"provider": "local", "hosts": ["a"]}, 'hosts is for provider = "ssh"'),
        ({"provider": "azure-vmss"}, "needs resource-group and scale-set"),
        ({"provider": "ssh", "flavor": "nightly"}, "say what JAX runs on"),
        ({"provider": "ssh", "deploy": ["../x"]}, "inside the project"),
        ({"provider": "azure-vmss", "endpoint": "http://example.com"}, "an https address"),
        ({"steps": [{"name": "a b", "run": ["x"]}, {"name": "A-b", "run": ["x"]}]}, "two steps"),
        ({"steps": [{"name": "a", "run": ["x"], "timeout": 0}]}, "0.1 or more"),
        ({"steps": [{"name": "a", "run": ["x"], "on": "mpi", "mpi-args": ["-np", "2"]}]}, "places"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(UsageError, match=message):
        values.build(Cluster, {"provider": "local", **table}, "clusters.c")


@given(
    st.lists(st.tuples(st.integers(0, 2), st.text("a [\n", min_size=1))), st.sampled_from(["", " "])
)
def test_mpiruns_interleaved_pieces_become_each_ranks_lines(pieces, padding):
    text = "".join(
        f"[1,{rank}]<stdout>:{padding}{part}"
        for rank, piece in [(0, "s-start\n"), *pieces, *((rank, "end\n") for rank in range(3))]
        for part in piece.splitlines(keepends=True)
    )
    output = mpi.TaggedOutput("s")
    found = [pair for line in text.splitlines() for pair in output.lines(line)]
    for rank in range(3):
        wrote = "".join(piece for source, piece in pieces if source == rank) + "end"
        assert [line for source, line in found if source == rank] == wrote.split("\n")


def test_tpu_hosts_that_are_no_slice_still_run_locally(scratch):
    scratch.configure("""
        [clusters.c]
        provider = "ssh"
        hosts = ["a", "b", "c"]
        accelerator = "tpu"
        steps = [{ name = "s", on = "jax", run = ["python", "train.py"] }]
    """)
    scratch.accelci("nodes.run", "--local", "--dry-run").expect(0, "plain CPUs")


@pytest.mark.parametrize(
    "form", ["{}-08-20T06:59:42+00:00", "{}-08-20T06:59:42Z", "08/20/{} 06:59:42"]
)
def test_a_lease_is_understood_as_released_and_as_rewritten(form):
    past, future = (Lease("me", "run", form.format(year)) for year in (2001, 2999))
    assert (past.is_expired, future.is_expired) == (True, False)
    assert past == future != Lease("me", "another", future.expires)


def test_a_new_lease_is_one_that_the_releases_can_read_and_dotnet_leaves_alone():
    expires = Lease.new("run", 60).expires
    assert datetime.datetime.fromisoformat(expires).tzinfo
    assert expires[10] != "T"


def test_a_sign_in_that_ends_before_the_lease_does_gets_a_warning(tmp_path, monkeypatch, capsys):
    def warns(max_lifetime, **env):
        monkeypatch.setattr("os.environ", {"AZURE_CONFIG_DIR": str(tmp_path), **env})
        azure_login.warn_if_shorter_than(max_lifetime)
        return "nodes.down" in capsys.readouterr().err

    assert not warns(10800)
    (tmp_path / "service_principal_entries.json").write_text('[{"client_assertion": "x"}]')
    assert [warns(10800), warns(1800), warns(10800, AZURE_CLIENT_SECRET="x")] == [
        True,
        False,
        False,
    ]
    claims = base64.urlsafe_b64encode(json.dumps({"exp": time.time() + 600}).encode()).decode()
    token = f"a.{claims.rstrip('=')}.b"
    assert [warns(seconds, AZURE_ACCESS_TOKEN=token) for seconds in (900, 300)] == [True, False]


@pytest.mark.parametrize(
    ("run", "args"),
    [
        ("pytest -k pytest", "-k pytest"),
        ("python -m coverage run -m pytest -q", "-q"),
        ("uv run --with pytest pytest -q", "-q"),
        ("env A=1 python -m pytest -q", "-q"),
        ("env PYTHONPATH=. pytest", None),
        ("python -I -m pytest", None),
        ("sh -c pytest", None),
    ],
)
def test_a_pytest_is_judged_or_said_not_to_be(run, args):
    assert commands.pytest_args(run.split(), has_runner=False) == (args and args.split())
    assert commands.mentions_pytest(run.split())
    assert not commands.mentions_pytest(["pip", "install", "pytest"])


def test_a_local_run_counts_the_listed_hosts_as_a_real_one_does():
    cluster = Cluster(provider="ssh", hosts=("a,b,", "c # d, e"))
    assert chips.listed_hosts(cluster, "here") == 3
