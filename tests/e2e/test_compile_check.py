"""The compile check at both levels, with a real JAX and no chip."""

import re
import shutil
import subprocess
from collections import Counter

import pytest

from accelci.hardware import catalog
from accelci_pytest.simulation.known_refusals import TABLE
from support import real
from support.pythons import at_both_levels
from support.scratch import REPO

PLANTED = REPO / "tests/planted/check"
FAULTS = {
    "test_jitted_eig": "'eig' not found for platform tpu",
    "test_jitted_eig_that_an_earlier_test_compiled": "'eig' not found",
    "test_eager_schur": "'schur' not found",
    "test_eager_hessenberg": "'hessenberg' not found",
    "test_pivoted_qr": "'geqp3' not found",
    "test_complex128_fft": "Unexpected operand type for FFT",
    "test_fault_in_the_backward_pass_alone": "'eig' not found",
    "test_cpu_only_ffi_target": "my_cpu_kernel not found",
    "test_ahead_of_time_program_beyond_hbm": "exceeds available HBM",
    "test_pallas_block_shape": "divisible by 8 and 128",
    "test_pallas_vmem_overflow": "vmem",
    "test_pallas_missing_lowering": "Unimplemented primitive in Pallas TPU lowering",
    "test_pallas_float16": "Mosaic failed to compile",
    "test_pallas_int8_arithmetic": "Mosaic failed to compile",
    "test_sharded_schur": "'schur' not found",
    "test_eig_in_shard_map": "'eig' not found",
    "test_custom_partitioning": "libtpu lacks custom_partitioning",
}
# By test: the row of the table of known refusals that rejects its program without libtpu.
ROWS = {
    "test_complex128_fft": "complex128_fft",
    "test_cpu_only_ffi_target": "unknown_custom_call",
    "test_pallas_float16": "float16_load",
    "test_pallas_int8_arithmetic": "int8_product",
    "test_custom_partitioning": "custom_partitioning",
}
EIG = "import jax, jax.numpy as jnp, pytest\nbad = jax.jit(jnp.linalg.eigvals)\nx = jnp.eye(2)\n"
KERNEL = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl

def test_kernel():
    def kernel(x_ref, out_ref): out_ref[...] = x_ref[...] + 1
    x = jnp.ones((8, 128))
    assert pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x).min() == 2
"""


def simulate(scratch, python, *args, **env):
    return scratch.accelci("test.tpu", "--python", python, "--workers", "1", *args, **env)


def reports(scratch):
    tests = [test for phase in scratch.record("tpu")["phases"] for test in phase["tests"]]
    return {test["id"].rpartition("::")[2]: test for test in tests}


def faults_for(venv, record):
    if venv.has_libtpu:
        return FAULTS
    only_warn = {row.name for row in TABLE if not row.holds_for(record["packages"]["jax"])}
    found = {name: phrase for name, phrase in FAULTS.items() if ROWS.get(name) not in only_warn}
    return found | {"test_ahead_of_time_program_beyond_hbm": "at least 48.00G of 15.75G hbm"}


@at_both_levels("0.10.2", "newest", quick=1)
def test_planted_faults_fail_and_innocent_tests_pass(scratch, venv):
    shutil.copytree(PLANTED, scratch.root, dirs_exist_ok=True)
    simulate(scratch, venv.python).expect(1, "TPU compile check: ")
    tests, record = reports(scratch), scratch.record("tpu")
    faults = faults_for(venv, record)
    assert {name for name in tests if tests[name]["outcome"] == "failed"} == set(faults)
    others = Counter(test["outcome"] for name, test in tests.items() if name not in FAULTS)
    assert others == {"passed": 11, "xfailed": 1}
    for name, phrase in faults.items():
        assert phrase in tests[name]["message"], name
        assert f"TPU v5e-8 ({venv.judge(record)})" in tests[name]["message"]
        assert tests[name]["file"] == "test_faults.py"
    source = (PLANTED / "test_faults.py").read_text().splitlines()
    assert "jnp.linalg.eigvals" in source[tests["test_jitted_eig"]["line"] - 1]
    assert list(record["compile_check"]["not_checked_reasons"]) == ["placed on the CPU on purpose"]


@at_both_levels("0.10.2")
def test_without_identity_and_precision_tests_see_a_cpu_and_fail_at_their_end(scratch, venv):
    shutil.copytree(PLANTED, scratch.root, dirs_exist_ok=True)
    scratch.configure("tpu-identity = false\ntpu-precision = false")
    scratch.write(
        "test_a.py",
        EIG
        + """
def test_sees_a_cpu():
    assert jax.default_backend() == "cpu"
    assert ((x * 1.00390625) @ x)[0, 0] == 1.00390625
def test_goes_on():
    bad(x)
    open("went on", "w").close()
""",
    )
    simulate(scratch, venv.python).expect(1, "TPU identity: OFF", "TPU precision: OFF")
    failed = {name for name, outcome in scratch.outcomes("tpu").items() if outcome == "failed"}
    assert failed == {*FAULTS, "test_goes_on"} - {"test_custom_partitioning"}
    assert (scratch.root / "went on").exists()
    reasons = " ".join(scratch.record("tpu")["compile_check"]["not_checked_reasons"])
    assert all(word in reasons for word in ("on purpose", "exported", "custom_partitioning"))


@pytest.mark.slow
def test_the_planted_faults_pass_on_a_cpu(scratch, jax_python):
    shutil.copy(PLANTED / "test_faults.py", scratch.root)
    env = scratch.env | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    done = subprocess.run(
        [jax_python, "-m", "pytest"], cwd=scratch.root, env=env, capture_output=True
    )
    assert f"{len(FAULTS)} passed".encode() in done.stdout


@at_both_levels("0.10.2")
def test_an_exemption_covers_one_test_and_a_real_crash_ends_no_run(scratch, venv):
    scratch.write(
        "test_a.py",
        EIG
        + """
@pytest.mark.no_compile_check
def test_exempt(): bad(x), bad(x)
def test_same_program(): bad(x)
def test_crashes_libtpu():
    with jax.enable_x64():
        jnp.ones((), "int64").astype("complex128")
def test_after_the_crash(): jnp.sin(x)
@pytest.fixture(scope="module")
def shared(): return bad(x)
def test_first_user(shared): pass
def test_second_user(shared): pass
import unittest
class Case(unittest.TestCase):
    def test_in_a_test_case(self): bad(x)
""",
    )
    exempt = "pytestmark = pytest.mark.no_compile_check\ndef test_in_an_exempt_module(): pass"
    scratch.write("test_exempt.py", EIG + "bad(x)\n" + exempt)
    scratch.write("test_import.py", EIG + "bad(x)\ndef test_never_runs(): pass")
    result = simulate(scratch, venv.python).expect(1, "ERROR test_import.py")
    assert ("libtpu crashed" in result.text) == venv.has_libtpu
    assert scratch.outcomes("tpu") == {
        "test_exempt": "passed",
        "test_same_program": "failed",
        "test_crashes_libtpu": "failed" if venv.has_libtpu else "passed",
        "test_after_the_crash": "passed",
        "test_first_user": "error",
        "test_second_user": "error",
        "test_in_a_test_case": "failed",
        "test_in_an_exempt_module": "passed",
    }
    off = simulate(scratch, venv.python, "--no-compile-check", "--", "-k", "same_program")
    off.expect(0, "TPU compile check: OFF")


@pytest.mark.libtpu
def test_answers_are_kept_by_program_flags_and_target(scratch, libtpu_python):
    scratch.write("test_a.py", "import jax\ndef test_a(): jax.jit(lambda x: x * 3)(1.0)")
    (scratch.root.parent / "cache/results/compile-check").unlink()

    def from_cache(*args, **env):
        simulate(scratch, libtpu_python, *args, **env).expect(0, "1 compiled")
        return scratch.record("tpu")["compile_check"]["from_cache"]

    assert [from_cache(), from_cache(), from_cache("--simulate", "v4-8")] == [0, 1, 0]
    assert from_cache(LIBTPU_INIT_ARGS="--xla_tpu_scoped_vmem_limit_kib=8192") == 0
    for answer in scratch.root.parent.glob("cache/results/compile-check/*"):
        answer.write_text(answer.read_text()[:20])
    assert from_cache() == 0


@at_both_levels("0.10.2")
@pytest.mark.parametrize("generation", catalog.GENERATIONS.values(), ids=catalog.GENERATIONS)
def test_every_generation(scratch, venv, generation):
    shutil.copy(REPO / "tests/accelerator/test_multi_device.py", scratch.root)
    scratch.write("test_a.py", EIG + "def test_bad(): bad(x)")
    name = catalog.type_name(generation, 4)
    options = ("--simulate", name, "--", "-n0", "-k", "psum or bad")
    simulate(scratch, venv.python, *options).expect(1, name)
    assert scratch.outcomes("tpu") == {"test_bad": "failed", "test_psum": "passed"}


@pytest.mark.libtpu
@pytest.mark.parametrize(("libtpu", "code"), [("0.0.53.*", 0), ("0.0.52", 1), ("0.0.49", 1)])
def test_version_skew(scratch, libtpu, code):
    real.need_x86_linux()
    stack = ("jax==0.12.1", "jaxlib==0.12.1", f"libtpu=={libtpu}", "pytest", "pytest-xdist")
    python = real.venv(f"libtpu-{libtpu[:6]}", real.python("3.12", "3.13"), *stack)
    scratch.write("test_a.py", KERNEL)
    result = simulate(scratch, python).expect(code)
    assert bool(re.search("rejects .* requires a recent libtpu", result.text)) == bool(code)
    assert scratch.record("tpu")["compile_check"]["compiled"] > 0


@at_both_levels("0.10.2")
def test_memory_figures_for_a_model_that_no_laptop_holds(scratch, venv):
    scratch.write(
        "test_a.py",
        """
        import jax, jax.numpy as jnp, pytest
        from jax.sharding import NamedSharding, PartitionSpec as P

        def model(tpu, layers):
            sharding = NamedSharding(tpu.mesh(x=tpu.devices), P(None, None, "x"))
            weights = jax.ShapeDtypeStruct((layers, 16384, 16384), jnp.bfloat16, sharding=sharding)
            batch = jax.ShapeDtypeStruct((8, 16384), jnp.bfloat16)
            return lambda w, x: jax.lax.scan(lambda x, w: (x @ w, None), x, w)[0], weights, batch

        def test_64_gib_fit_a_v5e_8(tpu_compiler):
            tpu = tpu_compiler("v5e-8")
            memory = tpu.compile(*model(tpu, 128))
            assert memory.fits and memory.arguments == pytest.approx(8 * 2**30, rel=0.01)

        def test_1_tib_needs_a_v5p_128(tpu_compiler):
            small, large = tpu_compiler("v5e-8"), tpu_compiler("v5p-128")
            assert large.compile(*model(large, 2048)).fits
            with pytest.raises(small.Rejected, match="(?i)hbm"):
                small.compile(*model(small, 2048))

        @pytest.mark.parametrize(
            "name", ["v5litepod-1", "V6E-2x4", "v6e-16", "tpu7x-2", "v4-16", "v3-32"]
        )
        def test_other_slices(tpu_compiler, name):
            tpu = tpu_compiler(name)
            assert tpu.compile(*model(tpu, 1)).arguments >= 2**29 / tpu.devices
    """,
    )
    on_cpu = scratch.accelci("test.cpu", "--python", venv.python, "--workers", "1")
    if venv.has_libtpu:
        on_cpu.expect(0, "8 passed")
    else:
        on_cpu.expect(1, "8 skipped: tpu_compiler needs libtpu or a simulated TPU")
        simulate(scratch, venv.python).expect(0, "8 lowered only: only libtpu knows all the memory")
    check = scratch.record("cpu" if venv.has_libtpu else "tpu")["compile_check"]
    assert (check[venv.accepted], check["rejected"]) == (8, 1)


@at_both_levels("0.10.2", "newest")
def test_the_habits_of_jaxs_own_suite(scratch, venv):
    scratch.configure("compile-check-exempt = ['*::Interpret*']")
    scratch.write(
        "test_a.py",
        """
        import jax, jax.numpy as jnp, numpy as np, unittest
        from jax._src import compilation_cache, util
        from jax.experimental import pallas as pl

        def test_lowerings_are_counted_once_and_the_cache_object_stays(monkeypatch):
            events, before = [], compilation_cache._cache
            monkeypatch.setattr(util, "test_event_listener", lambda name, *_: events.append(name))
            jax.jit(lambda x: x * 3)(np.ones(3))
            assert events.count("lower_jaxpr_to_module") == 1
            assert compilation_cache._cache is before is None

        class InterpretTest(unittest.TestCase):
            def test_an_exempt_tests_own_rules_run_once(self):
                from jax.extend.core import Primitive
                from jax.interpreters import mlir
                own, calls = Primitive("own"), []
                own.def_abstract_eval(lambda x: x)
                mlir.register_lowering(own, lambda ctx, x: calls.append(x) or [x])
                jax.jit(own.bind)(1.0)
                assert len(calls) == 1

            def test_what_only_the_plain_interpreter_can(self):
                def kernel(x_ref, out_ref): out_ref[...] = x_ref[jnp.arange(4)[::-1]]
                x = np.arange(4.0, dtype="f")
                out = jax.ShapeDtypeStruct((4,), "f")
                assert pl.pallas_call(kernel, out, interpret=True)(x)[0] == 3
        """,
    )
    simulate(scratch, venv.python).expect(0, "3 passed", "or in config")
