"""Fingerprints and `accelci changed`, with a real JAX."""

import json
import re
import shutil

import pytest

from support.pythons import at_both_levels
from support.scratch import REPO

PLANTED = REPO / "tests/planted/fingerprints"
LACKS = {
    "test_subprocess": "it starts a subprocess",
    "test_network": "it uses the network",
    "test_skipped": "its outcome is skipped",
    "test_xfailed": "its outcome is xfailed",
    "test_exempt": "it is exempt from the compile check",
    "test_not_seen": "it runs a program that accelci has not seen compiled",
}


def simulate(scratch, python, name, *args, workers=1, **env):
    options = ("--python", python, "--simulate", "v5e-4", "--workers", workers)
    return scratch.accelci("test.tpu", *options, *args, ACCELCI_ARTIFACTS=name, **env)


def changed(scratch, head):
    result = scratch.accelci("changed", "base", head, "--json").expect(0)
    return {
        test["id"]: (test["kind"], test["reason"]) for test in json.loads(result.stdout)["changed"]
    }


def rewrite(scratch, edit):
    for path in scratch.root.glob("[mt]*/**/*.py"):
        path.write_text(edit(path.read_text()))


@at_both_levels("0.10.2", "newest", quick=1)
def test_a_fingerprint_changes_with_what_a_chip_sees_and_with_nothing_else(scratch, venv):
    shutil.copytree(PLANTED, scratch.root, dirs_exist_ok=True)
    scratch.configure("fingerprints = true\ntest-helpers = ['mylib/limits.py']\ncost.keep = false")
    simulate(scratch, venv.python, "base").expect(0, "4 without: it starts a subprocess")
    record = json.loads((scratch.root / "base/tpu/run.json").read_text())
    tests = {test["id"] for phase in record["phases"] for test in phase["tests"]}
    without = {test for test in tests if "test_without.py" in test}

    rewrite(scratch, lambda text: "# Hello.\n\n" + text.replace("old_name", "a_better_name"))
    simulate(scratch, venv.python, "same", workers=2, REVERSED="1").expect(0)
    found = changed(scratch, "same")
    # Every file of the project counts for a test that stopped early, so the rename changes it.
    cut_short = {test for test in tests if "cut_short" in test and not venv.has_libtpu}
    assert found.keys() == without | cut_short
    for test in without:
        (reason,) = (why for name, why in LACKS.items() if f"::{name}" in test)
        assert found[test] == ("no fingerprint", reason)

    rewrite(scratch, lambda text: re.sub(r"(?m)^( *)\S.*  # becomes: ", r"\1", text))
    rewrite(scratch, lambda text: text.replace("a_better_name", "old_name"))
    scratch.write("tests/golden.txt", "1.01")
    scratch.write("tests/test_new.py", "def test_new(): pass")
    simulate(scratch, venv.python, "head").expect(0)
    # With libtpu, `tpu_compiler` gives no stand-in values.
    differing = {
        t for t in tests if "test_differs" in t and not (venv.has_libtpu and "stand_ins" in t)
    }
    kinds = {test: kind for test, (kind, _) in changed(scratch, "head").items()}
    assert kinds == {
        **dict.fromkeys(differing, "differs"),
        **dict.fromkeys(without, "no fingerprint"),
        "tests/test_new.py::test_new": "new",
    }
    result = scratch.accelci("changed", "base", "head").expect(0)
    assert result.stdout.splitlines() == sorted(kinds)
    assert result.stderr.startswith(f"{len(kinds)} of {len(tests) + 1} tests have changed")


@pytest.mark.slow
def test_flags_that_the_library_sets_count_and_a_blind_hook_gives_nothing(scratch, jax_python):
    scratch.configure("fingerprints = true")
    library = "import os\nos.environ['LIBTPU_INIT_ARGS'] = '--xla_tpu_scoped_vmem_limit_kib={}'"
    scratch.write("lib.py", library.format(1024))
    scratch.write("test_a.py", "import lib, jax\ndef test_a(): jax.numpy.ones(2)\ndef test_b(): 0")
    simulate(scratch, jax_python, "base", "--", "-n0").expect(0)
    scratch.write("lib.py", library.format(20480))
    simulate(scratch, jax_python, "head", "--", "-n0").expect(0)
    assert list(changed(scratch, "head")) == ["test_a.py::test_a"]

    blind = "from jax._src import api\napi.jax_jit.set_post_hook_state(api._post_hook_state)"
    scratch.write("lib.py", blind)
    result = simulate(scratch, jax_python, "blind", "--", "-n0")
    result.expect(0, "0 of 2 tests have one", "breaks accelci's hooks")


@pytest.mark.slow
def test_accelcis_own_programs_do_not_count_for_a_conftest_that_wraps_jax(scratch, jax_python):
    scratch.configure("fingerprints = true")
    scratch.write(
        "conftest.py",
        """
        from jax._src.interpreters.pxla import ExecuteReplicated
        run = ExecuteReplicated.__call__
        ExecuteReplicated.__call__ = lambda *args: run(*args)
        """,
    )
    scratch.write("test_a.py", "import lib, jax\ndef test_a(): jax.numpy.ones(2)")
    for name in ("base", "head"):
        scratch.write("lib.py", f"unused = {name!r}")
        simulate(scratch, jax_python, name, "--", "-n0").expect(0, "1 of 1 tests have one")
    assert changed(scratch, "head") == {}
