"""Real distributed JAX and real Open MPI, on local nodes and over real sshd."""

import os
from xml.etree import ElementTree

import pytest

from support import real
from support.pythons import at_both_levels
from support.scratch import need

pytestmark = pytest.mark.slow

ON_LOOPBACK = "mpi-args = ['--mca', 'oob_tcp_if_include', 'lo']"
GATHER = """
    import os, sys, jax
    assert os.environ["no_proxy"].startswith(os.environ.get("NO_PROXY", "").partition(",")[0])
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        jax.distributed.initialize()
    from jax.experimental.multihost_utils import process_allgather
    if sys.argv[1:] == ["raise"] and jax.process_index() == 1:
        raise ValueError("only here")
    every = process_allgather(10 + jax.process_index()).tolist()
    print("gathered", every, "in", os.environ["NODE_NAME"])
"""


@pytest.fixture(params=["local", "ssh"])
def table(request, scratch, jax_python):
    need("mpirun")
    venv = f"env.PATH = '{jax_python.parent}:/usr/local/bin:{os.defpath}'\naccelerator = 'cpu'\n"
    if request.param == "local":
        yield f"[clusters.c]\nprovider = 'local'\n{venv}"
    else:
        servers = request.getfixturevalue("servers")
        yield servers.table + venv
        servers.assert_clean()


def step(name, on, run, more=""):
    extra = ON_LOOPBACK if on == "mpi" else ""
    keys = f"name = '{name}'\non = '{on}'\nrun = {run}\ntimeout = 120\n{extra}\n{more}\n"
    return f"[[clusters.c.steps]]\n{keys}"


@pytest.mark.parametrize("on", ["jax", "mpi"])
def test_an_all_gather_and_a_rank_that_only_raises(scratch, table, on):
    scratch.write("gather.py", GATHER)
    scratch.configure(
        f"{table}env.https_proxy = 'http://127.0.0.1:1'\nenv.NO_PROXY = 'own'\n"  # Nothing listens.
        + step("good", on, ["python", "-u", "gather.py"])
        + step("bad", on, ["python", "-m", "gather", "raise"])
    )
    result = scratch.accelci("nodes.run").expect(1, "ValueError: only here")
    run = scratch.record("nodes-c")["cluster"]
    for host in run["hosts"]:
        assert f"[{host}] gathered [10, 11] in {host}\n" in result.stdout
    good, bad = run["steps"]
    assert [rank["exit_code"] for rank in good["ranks"]] == [0, 0]
    assert bad["cause"] == f"rank 1 on {run['hosts'][1]} exited with 1"


def test_pytest_has_a_junit_file_for_each_rank(scratch, table):
    scratch.write("pytest.ini", "[pytest]\naddopts = -n2")
    scratch.write(
        "test_ranks.py",
        """
        import jax, pytest
        from jax.experimental.multihost_utils import process_allgather
        def test_gather(): assert process_allgather(jax.process_index()).tolist() == [0, 1]
        def test_one_rank_fails(): assert jax.process_index() == 0; process_allgather(1)
        def test_skipped(): pytest.skip()
        """,
    )
    scratch.configure(
        table
        + step("good", "jax", ["pytest", "-k", "gather"])
        + step("empty", "jax", ["pytest", "-k", "skipped"], "continue-on-error = true")
        + step("bad", "jax", ["python", "-m", "pytest"])
    )
    scratch.accelci("nodes.run").expect(1, "bad failed: rank 1 on", "Every test was skipped")

    def counts(name, rank):
        (path,) = scratch.artifact("nodes-c", "hosts").glob(f"*/junit-{name}-rank{rank}.xml")
        suite = ElementTree.parse(path).find("testsuite")
        return suite.get("tests"), suite.get("failures")

    assert counts("good", 0) == counts("good", 1) == ("1", "0")
    assert counts("bad", 1) == ("2", "1")
    assert counts("bad", 0)


def test_several_mpi_ranks_on_each_node_and_one_that_is_killed(scratch, table):
    where = ["sh", "-c", "echo $OMPI_COMM_WORLD_RANK $NODE_RANK > $NODE_RESULTS/$JAX_PROCESS_ID"]
    killed = ["sh", "-c", "[ $OMPI_COMM_WORLD_RANK = 2 ] && kill -KILL $$; setsid sleep 600"]
    two = "processes-per-node = 2"
    scratch.configure(table + step("where", "mpi", where, two) + step("killed", "mpi", killed, two))
    scratch.accelci("nodes.run").expect(1, "killed failed: rank 2 on", "137 (SIGKILL)")
    found = sorted(scratch.artifact("nodes-c", "hosts").glob("*/[0-9]"))
    assert [path.read_text() for path in found] == ["0 0\n", "1 0\n", "2 1\n", "3 1\n"]
    assert found[1].parent != found[2].parent


def test_ranks_beyond_one_connections_sessions_and_ranks_in_the_wrong_place(scratch, servers):
    need("mpirun")
    many = step("many", "jax", ["python3", "-c", "import jax"], "processes-per-node = 11")
    scratch.write("jax.py", "class distributed: initialize = lambda **options: None")
    misplaced = step("misplaced", "mpi", ["true"]).replace(
        "'lo'", "'lo', '--map-by', 'ppr:2:node', '--oversubscribe'"
    )
    scratch.configure(f"{servers.table}accelerator = 'cpu'\n{many}{misplaced}")
    scratch.accelci("nodes.run").expect(1, "misplaced failed", "on another node")
    servers.assert_clean()


@at_both_levels("0.10.2")
def test_local_ranks_are_simulated_tpu_hosts(scratch, venv):
    scratch.write(
        "train.py",
        """
        import sys, jax, numpy as np
        mesh = jax.make_mesh((jax.device_count(),), ("d",))
        rows = jax.NamedSharding(mesh, jax.P("d"))
        x = jax.make_array_from_callback((16,), rows, lambda index: np.ones(16, "f")[index])
        coords = [tuple(device.coords[:2]) for device in jax.local_devices()]
        print(f"\\n{jax.default_backend()} {coords} {jax.jit(jax.numpy.sum)(x)}")
        if sys.argv[1:]:
            huge = lambda: jax.lax.fori_loop(0, 9999, lambda _, a: a @ a, jax.numpy.eye(4096)).sum()
            assert jax.jit(huge)() == 4096
        """,
    )
    scratch.write("test_a.py", "import jax\ndef test_a(): jax.numpy.linalg.eig(jax.numpy.eye(2))")
    scratch.configure(
        "[clusters.c]\nprovider = 'ssh'\nhosts = ['a']\naccelerator = 'tpu'\ntpu = 'v5e-8'\n"
        f"env.PATH = '{venv.python.parent}:{os.defpath}'\n"
        + step("train", "jax", ["python", "train.py", "huge"], "processes-per-node = 2")
        + step("test", "jax", ["pytest"])
    )
    scratch.accelci("nodes.run", "--local").expect(
        1,
        "0] tpu [(0, 0), (1, 0), (0, 1), (1, 1)] 16.0",
        "1] tpu [(0, 2), (1, 2), (0, 3), (1, 3)] 16.0",
        "rejects eig",
        "SIMULATED TPU v5e-8",
        "-- --local",
    )
    record = scratch.record("nodes-c")
    train, test = record["cluster"]["steps"]
    assert (train["status"], train["cause"].partition(":")[0], test["status"]) == (
        "warning",
        f"{venv.accepted} only",
        "failed",
    )
    assert (record["simulated"], record["compile_check"]["rejected"]) == (True, 1)


def test_processes_on_a_tpu_host_are_told_their_chips(scratch, servers):
    scratch.write("jax.py", "class distributed: initialize = lambda **options: None")
    show = "import jax, os; e = os.environ; print(e['TPU_VISIBLE_CHIPS'], e['TPU_PROCESS_BOUNDS'])"
    shared = step("show", "jax", ["python3", "-c", show], "processes-per-node = 2")
    scratch.configure(f"{servers.table}accelerator = 'tpu'\n{shared}")
    scratch.accelci("nodes.run").expect(2, 'as in tpu = "v5e-8"')
    scratch.configure(f"{servers.table}accelerator = 'tpu'\ntpu = 'v5p-16'\n{shared}")
    scratch.accelci("nodes.run").expect(0, " 2] 0,1 2,1,2", " 3] 2,3 2,1,2")


def test_every_host_gets_the_locked_venv(scratch, servers):
    python = real.python("3.11")
    scratch.write("pyproject.toml", "[project]\nname = 'mine'\nversion = '1'")
    scratch.write("src/mine/__init__.py", "")
    scratch.write("gather.py", GATHER)
    where = ["python", "-c", "import jax, mine; print(jax.__version__, mine.__file__)"]
    config = f"python = '{python}'\n{servers.table}flavor = 'pypi_latest'\naccelerator = 'cpu'\n"
    steps = step("where", "all", where) + step("script", "all", ["pytest", "--version"])
    steps += step("gather", "jax", ["python", "gather.py"])
    scratch.configure(f"{config}remote-python = '{python}'\n{steps}")
    result = scratch.session("nodes-c").expect(0, "[127.0.1.2] gathered [10, 11]")
    version = scratch.record("nodes-c")["packages"]["jax"]
    for address in servers.addresses:
        assert f"[{address}] {version} {servers.home(address)}/" in result.stdout
    scratch.configure(f"{config}remote-python = 'false'\n{steps}")
    scratch.session("nodes-c", nox=["-R"]).expect(1, "has no Python 3.11", "exit code 3")
    servers.assert_clean()


def test_mpi_in_containers_behind_a_jump_host(scratch, servers):
    need("mpirun")
    servers.install("docker", 'shift; [ "$1" = -i ] && shift; shift; INSIDE=$HOME setsid -w "$@"')
    scratch.write("own", "Host 127.0.1.2\n ProxyJump 127.0.1.1\n")
    where = step("where", "mpi", ["sh", "-c", "echo inside $INSIDE"], "container = 'box'")
    scratch.configure(f"{servers.table}ssh-config = 'own'\nconnect-timeout = 20\n{where}")
    said = [f"[{address}] inside {servers.home(address)}\n" for address in servers.addresses]
    scratch.accelci("nodes.run").expect(0, *said)
    servers.assert_clean()


def test_a_container_engine_that_hangs_does_not_hold_the_host(scratch, servers):
    servers.install("docker", "exec sleep 600")
    hangs = step("hangs", "head", ["true"], "container = 'box'").replace("120", "1")
    scratch.configure(servers.table + hangs)
    scratch.accelci("nodes.run").expect(1, "had not ended after 1 s")
    servers.assert_clean()
