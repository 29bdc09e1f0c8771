"""Tests that need more devices than phase one has get them in phase two."""

import re

import pytest

pytestmark = pytest.mark.slow

NEEDS_MORE = """
import jax, pytest

def test_skips_before_any_question():
    open("runs", "a").write("x")
    pytest.skip("no network")

def test_skips():
    if jax.device_count() < 2:
        pytest.skip("one device")

def test_skips_in_both():
    if len(jax.devices()) < 100:
        pytest.skip("too few devices")

@pytest.mark.parametrize("n", [1])
def test_fails(n):
    assert jax.devices()[n]

def test_fails_in_both():
    assert jax.device_count() == 100
"""


@pytest.fixture
def cpu(scratch, jax_python):
    def run(**env):
        return scratch.accelci("test.cpu", "--python", jax_python, "--workers", "1", **env)

    return run


def test_a_skip_moves_to_phase_two_and_a_failure_gets_the_line_to_paste(scratch, cpu):
    scratch.write("test_a.py", NEEDS_MORE)
    result = cpu().expect(1)
    assert scratch.record("cpu")["counts"] == {"failed": 2, "passed": 1, "skipped": 2}
    assert scratch.junit_names("cpu", "multi") == ["test_skips", "test_skips_in_both"]
    assert len(scratch.junit_names("cpu", "single")) == 3
    assert (scratch.root / "runs").read_text() == "x"
    (line,) = re.findall(r"multi-device-tests = .*", result.text)
    scratch.configure(line)
    cpu().expect(1)
    assert scratch.outcomes("cpu")["test_fails[1]"] == "passed"


def test_auto_multi_device_accepts_what_passes_with_all_devices(scratch, cpu):
    scratch.write("test_a.py", NEEDS_MORE)
    scratch.write("test_b.py", "import jax\nSECOND = jax.devices()[1]\ndef test_imports(): pass")
    flaky = "import os\ndef test_flaky(): assert os.path.exists('tried') or not open('tried', 'w')"
    scratch.write("test_c.py", flaky)
    scratch.configure("auto-multi-device = true")
    cpu().expect(1, "will be tried with all devices", "test_flaky\n  AssertionError: assert (False")
    assert scratch.record("cpu")["counts"] == {"failed": 2, "passed": 3, "skipped": 2}
    assert scratch.outcomes("cpu")["test_flaky"] == "failed"  # Phase two is no retry.
    assert scratch.outcomes("cpu")["test_fails_in_both"] == "failed"


def test_a_moved_test_that_maxfail_keeps_from_running_counts_once(scratch, cpu):
    tests = (f"def test_{n}(): assert jax.device_count() == 100" for n in range(30))
    scratch.write("test_a.py", "\n".join(["import jax", *tests]))
    scratch.configure("auto-multi-device = true\npytest-args = ['--maxfail=2']")
    cpu().expect(1, "pass --maxfail=0")
    counts = scratch.record("cpu")["counts"]
    assert (set(counts), sum(counts.values())) == ({"failed", "not run"}, 30)
    assert scratch.junit_names("cpu", "single") == []


@pytest.mark.slow
def test_repro_repeats_a_moved_test_beside_a_failure_of_phase_one(scratch):
    scratch.write(
        "test_a.py",
        """
        import os, pytest
        def test_first(): assert False
        def test_moved():
            if "JAX_NUM_CPU_DEVICES" not in os.environ:
                pytest.skip("one device")
            assert False
        """,
    )
    scratch.accelci("test.cpu", "--workers=1").expect(1, "2 failed")
    scratch.accelci("repro", "test-artifacts/cpu").expect(1, "2 failed")


def test_tests_that_exist_only_with_many_devices_are_found_without_reading_source(scratch, cpu):
    library = scratch.write(
        "../library/marks.py", "import pytest\nneeds_all = pytest.mark.multiaccelerator"
    )
    scratch.write(
        "test_a.py",
        """
        import jax, marks
        def test_a(): pass
        if jax.device_count() > 1:
            @marks.needs_all
            def test_marked(): assert 0
            def test_unmarked(): pass
        """,
    )
    cpu(PYTHONPATH=str(library.parent)).expect(1)
    assert scratch.junit_names("cpu", "multi") == ["test_marked", "test_unmarked"]


def test_shards_report_each_moved_test_once(scratch, cpu):
    scratch.write(
        "test_a.py",
        """
        import jax, pytest
        @pytest.mark.skipif(jax.device_count() < 2, reason="one device")
        @pytest.mark.parametrize("n", range(5))
        def test_a(n): pass
        """,
    )
    outcomes = []
    for shard in ("1/2", "2/2"):
        cpu(ACCELCI_SHARD=shard).expect(0)
        outcomes += scratch.outcomes("cpu").items()
    assert sorted(outcomes) == [(f"test_a[{n}]", "passed") for n in range(5)]


@pytest.mark.parametrize(
    ("question", "env"),
    [
        ("__import__('jax').device_count()", {}),
        ("int(subprocess.check_output([sys.executable, '-c', ASK]))", {}),
        ("__import__('early').COUNT", {"PYTEST_ADDOPTS": "-p early"}),
    ],
    ids=["a test", "a subprocess", "a plugin"],
)
def test_a_cached_answer_moves_every_later_skip(scratch, cpu, question, env):
    scratch.write("early.py", "import jax\nCOUNT = jax.device_count()")
    scratch.write(
        "test_a.py",
        f"""
        import functools, subprocess, sys, pytest
        ASK = "import jax; print(jax.device_count())"
        devices = functools.cache(lambda: {question})
        def test_asks(): devices()
        def test_skips(): assert devices() < 2 and pytest.skip()
        def test_xfails(): assert devices() < 2 and pytest.xfail()
        """,
    )
    cpu(**env).expect(1, "2 failed, 1 passed")


def test_questions_in_markers_subtests_parameters_and_modules(scratch, cpu):
    scratch.write(
        "test_a.py",
        """
        import jax, pytest, unittest
        @pytest.mark.xfail(jax.device_count() < 2, reason="one device", run=False)
        def test_not_started(): pass
        class Case(unittest.TestCase):
            def test_subtests(self):
                for size in (1, 4):
                    with self.subTest(size):
                        if jax.device_count() < size: self.skipTest("too few")
                        assert size == 1
        """,
    )
    scratch.write(
        "test_b.py",
        """
        import jax, pytest
        @pytest.mark.parametrize("device", jax.devices()[1:2], ids=["second"])
        def test_cases(device): pass
        """,
    )
    scratch.write(
        "test_c.py",
        """
        import jax, pytest
        if jax.device_count() < 2: pytest.skip(allow_module_level=True)
        def test_module(): pass
        """,
    )
    cpu().expect(1)
    assert scratch.record("cpu")["counts"] == {"failed": 1, "passed": 3}
    assert scratch.junit_names("cpu", "single") == []
