"""Other people's pytest plugins and habits, beside ours."""

import pytest

from support import real
from support.pythons import QUICK_ML_DTYPES

pytestmark = pytest.mark.slow


@pytest.fixture
def tpu(scratch):
    real.need_x86_linux()
    plugins = ("pytest-xdist", "pytest-cov", "pytest-timeout", "pytest-randomly", "absl-py")
    jax = ("jax==0.10.2", QUICK_ML_DTYPES)
    python = real.venv("plugins", real.python("3.11", "3.12"), *jax, *plugins)

    def run(*args, workers=2):
        return scratch.accelci("test.tpu", "--python", python, "--workers", workers, "--", *args)

    return run


def test_coverage_spans_both_phases(scratch, tpu):
    scratch.write("mine.py", "def one():\n    return 1\ndef many():\n    return 8\n")
    scratch.write(
        "test_a.py",
        """
        import mine, pytest
        def test_one(): mine.one()
        @pytest.mark.multiaccelerator
        def test_many(): mine.many()
        """,
    )
    tpu("--cov=mine", "--cov-fail-under=100").expect(0, "Total coverage: 100.00%")
    scratch.write("test_a.py", "import mine\ndef test_one(): mine.one()")
    scratch.write(".coveragerc", "[report]\nfail_under = 100")
    tpu("--cov=mine", workers=1).expect(1, "Total coverage: 75.00%")


def test_coverage_spans_the_files_with_a_fresh_process(scratch, tpu):
    scratch.configure("fresh-process-files = ['test_[ab].py']\ncompile-check = false")
    scratch.write("mine.py", "".join(f"def {name}():\n    pass\n" for name in "abc"))
    for name in "abc":
        scratch.write(f"test_{name}.py", f"import mine\ndef test_{name}(): mine.{name}()")
    result = tpu("--cov=mine", "--cov-fail-under=100").expect(0, "Total coverage: 100.00%")
    assert result.text.count("TOTAL") == 2  # One table for each phase.


def test_timeouts_shuffling_parameters_and_subtests(scratch, tpu):
    scratch.write(
        "test_a.py",
        """
        import time, pytest
        from absl.testing import parameterized
        class Cases(parameterized.TestCase):
            @parameterized.named_parameters(("a b", 1), ("c::d", 2))
            def test_named(self, n): self.assertLess(n, 2)
            def test_sub(self):
                for n in range(3):
                    with self.subTest(n=n): self.assertNotEqual(n, 1)
        def test_fixture(subtests):
            with subtests.test("skips"): pytest.skip()
        @pytest.mark.timeout(0.2)
        def test_hangs(): time.sleep(60)
        """,
    )
    tpu("-v").expect(1, "Using --randomly-seed", "Timeout (>0.2s)")
    assert scratch.outcomes("tpu") == {
        "test_named_a b": "passed",
        "d": "failed",
        "test_sub": "failed",
        "test_fixture": "skipped",
        "test_hangs": "failed",
    }


def test_unmarked_tests_that_need_several_devices(scratch, tpu):
    scratch.write("test_a.py", "import jax\ndef test_mesh(): jax.make_mesh((8,), ('x',))")
    tpu(workers=1).expect(1, hint := 'multi-device-tests = ["test_a.py::test_mesh"]')
    scratch.configure(hint)
    tpu("-v", "--strict-markers", workers=1).expect(0, "8 x simulated TPU v5 lite")
