"""Steps, deployment and clean-up, on local nodes and over real sshd."""

import json
import os
import signal
import subprocess
import sys

import pytest
import yaml

from support import real
from support.scratch import REPO, is_alive, wait_for
from support.sshd import make_key

LOCAL = "[clusters.c]\nprovider = 'local'\nnodes = 2\n"
# Three processes: one leaves the group, one clears its environment, and one ignores signals.
STUBBORN = """
    setsid sleep 600 & a=$!
    env -i /bin/sleep 600 & b=$!
    (trap '' TERM HUP INT; exec sleep 600) &
    echo $a $b $! $$ > pids; mv pids "$OUT/pids.$NODE_RANK"
"""


def step(name, script, on="all", **more):
    keys = {"name": name, "on": on, "run": ["sh", "-c", script], **more}
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join(["[[clusters.c.steps]]", *lines, ""])


def steps_of(scratch):
    return {entry["name"]: entry for entry in scratch.record("nodes-c")["cluster"]["steps"]}


@pytest.fixture(params=["local", "ssh"])
def table(request, scratch):
    servers = request.getfixturevalue("servers") if request.param == "ssh" else None
    yield (servers.table if servers else LOCAL) + f"env.OUT = '{scratch.root}'\n"
    if servers:
        servers.assert_clean()


def stubborn_pids(scratch):
    paths = [scratch.root / f"pids.{rank}" for rank in (0, 1)]
    wait_for(lambda: all(path.exists() for path in paths))
    return [int(pid) for path in paths for pid in path.read_text().split()]


def test_a_whole_run(scratch, table):
    scratch.write(".gitignore", "build/\n*.secret\n__pycache__\n")
    for name in ("src/a b.txt", "build/lib.so", "build/junk.o", "token.secret"):
        scratch.write(name, name)
    awkward = """it's "$HOME" `id` * ::error::\\"""
    scratch.configure(
        f"{table}deploy = ['build/*.so']\ncollect = ['out dir/*.csv']\npass-env = ['HF_TOKEN']\n"
        + step("files", 'find . -type f | sort > "$NODE_RESULTS/files.txt"')
        + step("on the head", "echo head is $NODE_RANK of $NODE_COUNT; printf unended", "head")
        + step("slow", "exit 7", "head", warn_exit_codes=[7])
        + step("perf", "exit 255", continue_on_error=True)
        + step("off", "exit 1", enabled=False)
        + step("text", 'mkdir "out dir"; printf %s "$TEXT" > "out dir/a.csv"; echo "$HF_TOKEN"')
        + f"env.TEXT = {json.dumps(awkward)}\n"
    )
    result = scratch.session("nodes-c", HF_TOKEN="hf_0123456789\nhf_0123 goes on").expect(
        0, "passed with warnings"
    )
    head, other = scratch.record("nodes-c")["cluster"]["hosts"]
    assert f"[{head}] head is 0 of 2\n[{head}] unended\n" in result.stdout
    assert f"[{other}] ****" in result.stdout
    assert "hf_0123" not in result.text
    steps = steps_of(scratch)
    statuses = [entry["status"] for entry in steps.values()]
    assert statuses == ["passed", "passed", "warning", "warning", "disabled", "passed"]
    assert steps["slow"]["cause"] == f"{head} exited with 7"
    assert steps["perf"]["cause"].endswith("exited with 255")
    for host in (head, other):
        folder = scratch.artifact("nodes-c", "hosts") / host
        found = (folder / "files.txt").read_text().replace("./", "").replace("\n", ",")
        assert found == ".gitignore,accelci.toml,build/lib.so,noxfile.py,src/a b.txt,tasks.py,"
        assert (folder / "tree/out dir/a.csv").read_text() == awkward
        assert (folder / "on-the-head.log").exists() == (host == head)


def test_the_first_failure_stops_the_others_and_the_later_steps(scratch, table):
    failing = 'echo kept > "$NODE_RESULTS/evidence"; [ $NODE_RANK = 0 ] && sleep 600; exit 7'
    scratch.configure(
        table
        + step("leaves things", STUBBORN)
        + step("fails", failing, warn_exit_codes=[3])
        + step("later", "true")
    )
    scratch.accelci("nodes.run").expect(1, "The step fails failed: ", " exited with 7.")
    steps = steps_of(scratch)
    assert [rank["exit_code"] for rank in steps["fails"]["ranks"]] == [None, 7]
    assert steps["later"]["status"] == "not run"
    assert not any(map(is_alive, stubborn_pids(scratch)))
    assert len(list(scratch.artifact("nodes-c", "hosts").glob("*/evidence"))) == 2


def test_a_tolerated_code_does_not_hide_another_nodes_failure(scratch):
    script = "[ $NODE_RANK = 0 ] && exit 3; sleep 1; exit 1"
    scratch.configure(LOCAL + step("perf", script, warn_exit_codes=[3]))
    scratch.accelci("nodes.run").expect(1, "node1 exited with 1")


def test_results_come_home_past_loops_and_overwrite_nothing(scratch, table):
    script = """
        echo said; echo tree > s.log; mkdir real; echo far > real/far; here=$PWD; cd "$NODE_RESULTS"
        echo "$B_TOKEN" > s.log; ln -s "$here/real" linked; ln -s "$PWD" linked/back
        ln -s loop loop; ln -s . latest; ln -s .. up; ln -s s.log same
        ln -s "$here/real" linked/again; echo odd > 'a\\nb'; echo long > $(printf %0250d 0)
    """
    scratch.configure(
        f"{table}collect = ['*.log', 's*', '*.csv']\n"
        + step("s", script, "head")
        + "env.B_TOKEN = 'Leak12345'"
    )
    scratch.accelci("nodes.run").expect(
        0, "s.log is taken", "same held a secret", "nothing matched '*.csv'"
    )
    (folder,) = scratch.artifact("nodes-c", "hosts").iterdir()
    found = {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}
    assert found == {
        "s.log": "said\n",
        "s.2.log": "****\n",
        "same": "****\n",
        "tree/s.log": "tree\n",
        "linked/far": "far\n",
        "a\\nb": "odd\n",
        "0" * 250: "long\n",
    }


def test_a_login_that_prints_and_a_step_that_changes_its_output(scratch, servers):
    public = servers.key.with_suffix(".pub")
    public.write_text(
        f'command="printf Welcome; eval \\"$SSH_ORIGINAL_COMMAND\\"" {public.read_text()}'
    )
    unblock = f"{sys.executable} -c 'import os; os.set_blocking(1, False)'"
    check = f"{sys.executable} -c 'import os; assert os.get_blocking(1)'"
    result = 'echo 42 > "$NODE_RESULTS/result"'
    steps = step("a", unblock, "head") + step("b", f"{check} && {result}", "head", timeout=60)
    scratch.configure(servers.table + steps)
    scratch.accelci("nodes.run").expect(0)
    assert scratch.artifact("nodes-c", "hosts/127.0.1.1/result").read_text() == "42\n"


@pytest.mark.slow
def test_a_pytest_step_is_judged_by_its_tests_and_not_by_its_exit_code(scratch, table):
    scratch.write("conftest.py", "import os\ndef pytest_unconfigure(): os._exit(0)")
    scratch.write(
        "test_a.py",
        """
        import os, pytest
        def test_head(): os.environ["NODE_RANK"] == "0" or pytest.skip()
        def test_wrong(): assert os.environ["NODE_RANK"] == "0"
        def test_exits(): os._exit(0)
        def test_skips(): pytest.skip()
        """,
    )
    steps = [
        step(
            name,
            "",
            on,
            run=[*wrapper, sys.executable, "-m", "pytest", "-k", name],
            continue_on_error=True,
        )
        for name, on, *wrapper in (
            ("head", "all"),
            ("wrong", "all", "env", "A=1"),
            ("exits", "head"),
            ("skips", "head"),
        )
    ]
    scratch.configure(table + "".join(steps))
    scratch.accelci("nodes.run").expect(0, "passed with warnings")
    head, wrong, exits, skips = steps_of(scratch).values()
    assert head["status"] == "passed"
    assert wrong["cause"] == f"{wrong['ranks'][1]['host']} exited with 0, but had 1 failed"
    assert wrong["ranks"][1]["pytest"]["tests"][0]["file"] == "test_a.py"
    assert "before its session had ended" in exits["cause"]
    assert skips["cause"].startswith("Every test was skipped")


@pytest.mark.slow
def test_a_pytest_that_is_too_old_for_the_account_is_a_warning(scratch, tmp_path):
    real.uv("pip", "install", "--no-deps", "--target", tmp_path / "old", "pytest==7.4.4")
    scratch.write("test_a.py", "def test_a(): pass")
    scratch.configure(LOCAL + step("old", "", "head", run=[sys.executable, "-m", "pytest"]))
    env = {"PYTHONPATH": str(tmp_path / "old"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    scratch.accelci("nodes.run", **env).expect(0, "1 passed", "only its exit code was judged")


def test_a_step_has_a_deadline_and_the_next_inherits_nothing(scratch, table):
    alive = 'for pid in $(cat "$OUT"/pids.?); do ps -o stat= -p $pid; done | grep -v Z; [ $? = 1 ]'
    hangs = step("hangs", f"{STUBBORN} sleep 600", timeout=1, continue_on_error=True)
    scratch.configure(table + hangs + step("next", alive))
    scratch.accelci("nodes.run").expect(0, "had not ended after 1 s")
    assert len(stubborn_pids(scratch)) == 8


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_a_cancelled_run(scratch, table, number):
    script = (
        f'echo live; cd "$NODE_RESULTS"; touch evidence; truncate -s 5M large; {STUBBORN} sleep 600'
    )
    scratch.configure(table + step("hangs", script))
    run = scratch.start("accelci", "nodes.run")
    pids = stubborn_pids(scratch)
    wait_for(lambda: "] live" in (scratch.root / "output.txt").read_text())
    run.send_signal(number)
    if run.wait() != -signal.SIGKILL:
        assert (run.returncode, scratch.record("nodes-c")["status"]) == (143, "interrupted")
        assert len(list(scratch.artifact("nodes-c", "hosts").glob("*/evidence"))) == 2
        assert "no time to redact results/large" in (scratch.root / "output.txt").read_text()
    wait_for(lambda: not any(map(is_alive, pids)), 15)


@pytest.mark.slow
def test_hosts_clean_up_after_a_runner_that_falls_silent(scratch, servers):
    limits = f"heartbeat-timeout = 2\nenv.OUT = '{scratch.root}'\n"
    hangs = step("hangs", f"sleep 2.5; {STUBBORN} sleep 600", continue_on_error=True)
    scratch.configure(servers.table + limits + hangs)
    run = scratch.start("accelci", "nodes.run")
    pids = stubborn_pids(scratch)
    run.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: not any(map(is_alive, pids)), 20)
    finally:
        run.send_signal(signal.SIGCONT)
    assert run.wait() == 3
    assert "was lost" in scratch.record("nodes-c")["error"]
    servers.assert_clean()


@pytest.mark.slow
def test_a_cluster_in_use_is_neither_taken_nor_brought_down_by_another_job(scratch, servers):
    scratch.configure(
        f"{servers.table}env.OUT = '{scratch.root}'\n" + step("s", f"{STUBBORN} wait")
    )
    run = scratch.start("accelci", "nodes.run", GITHUB_RUN_ID="1")
    pids = stubborn_pids(scratch)
    second = {"GITHUB_RUN_ID": "2", "ACCELCI_ARTIFACTS": "elsewhere"}
    scratch.accelci("nodes.run", **second).expect(3, "is in use by github:1:")
    scratch.accelci("nodes.down", **second).expect(0, "Left alone")
    assert all(map(is_alive, pids))
    scratch.accelci("nodes.down", GITHUB_RUN_ID="1").expect(0, "Nothing of accelci's is left")
    assert not any(map(is_alive, pids))
    assert run.wait() == 3
    servers.assert_clean()


def test_host_keys(scratch, servers):
    scratch.configure(servers.table + step("s", "true"))
    known = servers.known_hosts.read_text().splitlines()
    servers.known_hosts.write_text(known[0])
    scratch.accelci("nodes.run").expect(3, "Cannot log in to 127.0.1.2", "known-hosts")

    scratch.configure(servers.table.rpartition("known-hosts")[0] + step("s", "true"))
    scratch.accelci("nodes.run").expect(0, "trusted on first use")
    assert len(scratch.artifact("nodes-c", "known_hosts").read_text().splitlines()) == 2
    assert not (servers.folder / ".ssh").exists()

    (servers.folder / ".ssh").mkdir()
    (servers.folder / ".ssh/known_hosts").write_text(known[0].replace("127.0.1.1", "127.0.1.2"))
    scratch.accelci("nodes.run").expect(3, "Cannot log in to 127.0.1.2", "its key changed")
    servers.assert_clean()


def test_hosts_that_refuse(scratch, servers):
    stranger = make_key(servers.folder / "stranger")
    scratch.configure(servers.table.replace(str(servers.key), str(stranger)) + step("s", "true"))
    scratch.accelci("nodes.run").expect(3, "Permission denied", "Check `user` and `key`")
    servers.listeners[1].terminate()
    scratch.configure(f"{servers.table}connect-timeout = 2\n" + step("s", "true"))
    scratch.accelci("nodes.run").expect(3, "connect-timeout = 2 s", "127.0.1.2: ssh: connect")
    servers.assert_clean()


def test_the_key_and_the_users_ssh_config(scratch, servers):
    scratch.write("id", servers.key.read_text()).chmod(0o600)
    scratch.write("hosts.txt", "worker # In the user's ssh config.\n")
    scratch.write("own", f"Host worker\n HostName 127.0.1.2\n Port {servers.port}\n")
    scratch.configure(
        "[clusters.c]\nprovider = 'ssh'\nhostfile = 'hosts.txt'\nkey = 'id'\nssh-config = 'own'\n"
        "remote-dir = '~/ci'\n" + step("s", "pwd; test -e own && test ! -e id")
    )
    scratch.accelci("nodes.run").expect(0, f"[worker] {servers.home('127.0.1.2')}/ci/")


def test_a_step_in_a_container(scratch, servers):
    # As with docker, what runs inside is in a session of its own, and sees another path.
    servers.install(
        "docker",
        'shift; [ "$1" = -i ] && shift; [ "$1" = box ] || { echo No such container; exit 1; }\n'
        'shift; echo "$1" >> "$HOME/calls"; exec setsid --wait env INSIDE=yes "$@"',
    )
    mount = servers.folder / "mount"
    mount.symlink_to(servers.home("127.0.1.1") / f"accelci-nodes-{os.getuid()}")
    scratch.configure(
        f"{servers.table}container-dir = '{mount}'\n"
        + step("inside", "echo $INSIDE $NODE_RESULTS", "head", container="box")
        + step("absent", "true", "head", container="other")
    )
    scratch.accelci("nodes.run").expect(1, f"yes {mount}/", "No such container", "could not start")
    assert (servers.home("127.0.1.1") / "calls").read_text().split()[:2] == ["env", "sh"]
    servers.assert_clean()


def test_the_files_work_with_ssh_itself(scratch, servers):
    hosts = "hosts = ['127.0.1.1 Alpha', '127.0.1.2 beta']\n"
    scratch.configure(f"[clusters.c]\nprovider = 'ssh'\n{hosts}{servers.login}")
    own = scratch.write("hosts", "127.0.0.1 localhost\n10.0.0.9 alpha mail # old\n")
    for said in ("Updated", "up to date"):
        scratch.accelci("nodes.files", "--output=100% out", "--hosts-file=hosts").expect(0, said)
    assert own.read_text() == (
        "127.0.0.1 localhost\n10.0.0.9 mail # old\n127.0.1.1 alpha\n127.0.1.2 beta\n"
    )
    folder = scratch.root / "100% out"
    assert (folder / "hostfile_mpi").read_text() == "alpha\nbeta\n"
    last = (folder / "hostfile").read_text().split()[-1]
    assert last == f"{servers.user}@beta"
    said = subprocess.check_output(["ssh", "-F", folder / "ssh_config", last, "echo $HOME"])
    assert said.decode().strip() == str(servers.home("127.0.1.2"))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("hosts = []", "lists no host"),
        ("hostfile = 'empty'", "empty lists no host"),
        ("hosts = ['-oProxyCommand=x']", "is not a host"),
        ("hosts = ['127.0.1.1']\nkey = '$NO_SUCH/id'", "Set the variable"),
        ("hosts = ['127.0.1.1']\nkey = 'empty'", "not a private key"),
        ("hosts = ['127.0.1.1']\ndeploy = ['*.so']", "nothing matches '*.so'"),
        ("hosts = ['127.0.1.1']\nnodes = 2", "nodes = 2, but"),
    ],
)
def test_bad_input_is_exit_2_before_anything_starts(scratch, keys, message):
    scratch.write("empty", "# none yet\n")
    scratch.configure(f"[clusters.c]\nprovider = 'ssh'\n{keys}\n" + step("s", "true"))
    assert "Connect" not in scratch.accelci("nodes.run").expect(2, message).text


def test_any_clusters_steps_run_on_a_laptop(scratch):
    scratch.configure(
        "[clusters.c]\nprovider = 'azure-vmss'\nresource-group = 'g'\nscale-set = 's'\nnodes = 3\n"
        "key = 'absent'\nbuild = [['touch', 'built']]\n"
        + step("first", "exit 1")
        + step("off", "ls built", enabled=False, container="box")
    )
    args = ("--local", "--step", "off")
    scratch.session("nodes-c", *args, "--dry-run").expect(0, "node2, as processes")
    assert not (scratch.root / "built").exists()
    scratch.session("nodes-c", *args).expect(0, "[node2] built", "3 nodes (all on this machine)")
    scratch.accelci("nodes.run", "--local").expect(1, "Reproduce with: nox -s nodes-c -- --local")
    scratch.run("invoke", "nodes.run", "--local", "--step", "of").expect(2, "Did you mean 'off'")


def test_ci_shows_a_warning_and_obeys_no_output(scratch):
    scratch.configure(LOCAL + step("a|b", "echo '##[error]x'; exit 1", continue_on_error=True))
    page = scratch.root / "summary.md"
    result = scratch.accelci("nodes.run", GITHUB_ACTIONS="true", GITHUB_STEP_SUMMARY=str(page))
    assert "##[error]" not in result.expect(0, "::warning title=a|b::node").text
    assert "| warning |" in page.read_text()
    scratch.accelci("report", "test-artifacts").expect(0, "passed with warnings")


def test_the_example_pipeline_is_one_nox_step(scratch):
    example = REPO / "examples/multi-node"
    scratch.configure((example / "accelci.toml").read_text())
    key = str(make_key(scratch.root / "key"))
    plan = scratch.session("nodes-h100", "--dry-run", SSH_KEY=key).expect(0, "mpi in tests").stdout
    assert (plan.count("may fail"), plan.count("disabled")) == (1, 3)
    pipeline = yaml.safe_load((example / "azure-pipelines.yml").read_text())
    assert pipeline["trigger"]["branches"] == {"include": ["main", "release/*"]}
    assert "**/*.md" in pipeline["trigger"]["paths"]["exclude"]
    steps = [s for s in pipeline["jobs"][0]["steps"] if s.get("task") == "AzureCLI@2"]
    assert [(s["inputs"]["inlineScript"], s.get("condition")) for s in steps] == [
        ("exec nox -s nodes-h100", None),
        ("accelci nodes.down", "always()"),
    ]
