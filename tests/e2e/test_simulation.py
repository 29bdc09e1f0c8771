"""A simulated TPU answers, rounds and fails as a chip does, at both levels."""

import re
import shutil
from xml.etree import ElementTree

import pytest

from support.pythons import at_both_levels
from support.scratch import REPO

PLANTED = REPO / "tests/planted"
KERNELS = """
import jax, jax.numpy as jnp, numpy as np, unittest
from jax.experimental import pallas as pl

def apply(body, dtype="float32"):
    def kernel(x_ref, out_ref):
        out_ref[...] = body(x_ref[...])
    x = np.ones((128, 128), dtype)
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
"""


def simulate(scratch, python, *args, **env):
    return scratch.accelci("test.tpu", "--python", python, "--workers", "1", *args, **env)


def plant(scratch, *folders):
    for folder in folders:
        shutil.copytree(PLANTED / folder, scratch.root, dirs_exist_ok=True)


def junit_cases(scratch):
    tree = ElementTree.parse(scratch.artifact("tpu", "junit-single.xml"))
    return {case.get("name"): case for case in tree.iter("testcase")}


def messages(scratch):
    tests = scratch.record("tpu")["phases"][0]["tests"]
    return {test["id"].rpartition("::")[2]: test["message"] for test in tests}


@at_both_levels("0.10.2", "newest", "0.11.0", quick=1)
def test_it_answers_and_rounds_as_the_chip_and_is_still_called_simulated(scratch, venv):
    plant(scratch, "identity", "precision")
    # The two ignored files test what only the compiler can show.
    args = (
        ()
        if venv.has_libtpu
        else ("--", "--ignore=test_compiler.py", "--ignore=test_matrix_unit.py")
    )
    result = simulate(scratch, venv.python, *args, SHAPES="2", ACCELCI_VERBOSE="true")
    result.expect(0, "on SIMULATED TPU", "1 x simulated TPU v5 lite")
    record = scratch.record("tpu")
    assert record["simulated"]
    assert record["simulation"]["level"] == ("compiler" if venv.has_libtpu else "lowering")
    counts = dict(record["counts"])
    counts["passed"] += counts.pop("xfailed", 0)  # One depends on the version of JAX.
    assert counts == {"passed": 44 if venv.has_libtpu else 37}


@pytest.mark.libtpu
@pytest.mark.parametrize("tpu", ["v5e-1", "tpu7x-2"])
def test_products_are_rounded_where_libtpu_uses_the_matrix_unit(scratch, newest_libtpu_python, tpu):
    shutil.copy(PLANTED / "precision/test_matrix_unit.py", scratch.root)
    simulate(scratch, newest_libtpu_python, "--simulate", tpu, SHAPES="20").expect(0, "40 passed")


@at_both_levels("0.10.2", "newest")
def test_stand_in_values_decide_nothing_and_real_faults_fail(scratch, venv):
    plant(scratch, "stand_ins")
    scratch.configure("cpu-time-limit = 2")
    on_stand_ins = f"{venv.accepted} only"
    simulate(scratch, venv.python).expect(1, f"{on_stand_ins}: ")
    outcomes, cases = scratch.outcomes("tpu"), junit_cases(scratch)
    assert len(outcomes) == 39
    for name, outcome in outcomes.items():
        assert name.startswith(f"test_{outcome.replace(on_stand_ins, 'excused')}_"), (name, outcome)
        if outcome == on_stand_ins:
            assert {part.get("type") for part in cases[name]} == {f"accelci.{venv.accepted}-only"}
    assert "RACE DETECTED" in messages(scratch)["test_failed_since_a_read_races_with_a_copy"]


@at_both_levels("0.11.0")
def test_a_rejection_names_the_line_inside_the_kernel_everywhere(scratch, venv):
    # From 0.12.2 on, JAX widens this kernel's accumulator by itself.
    scratch.write(
        "test_a.py",
        KERNELS
        + """
def square(x):
    return jnp.dot(x, x, preferred_element_type=jnp.bfloat16)

class Case(unittest.TestCase):
    def test_a(self):
        apply(square, jnp.bfloat16)
""",
    )
    result = simulate(scratch, venv.python).expect(1)
    judge = venv.judge(scratch.record("tpu"))
    junit = junit_cases(scratch)["test_a"].find("failure").text
    for report in (result.text, junit, messages(scratch)["test_a"]):
        assert f"Simulated TPU v5e-8 ({judge}) rejects" in report
        assert re.search(r"acc to be 32-bit\n +test_a.py:11: return jnp.dot", report)
        assert "accelci_pytest" not in report


@pytest.mark.slow
def test_a_failure_says_so_if_precision_is_its_only_cause(scratch, jax_python):
    scratch.write(
        "test_a.py",
        """
        import jax.numpy as jnp, os
        x = jnp.eye(2) * 1.00390625
        def test_rounding(): assert (x @ x)[0, 0] > 1
        def test_wrong_anyway(): assert (x @ x)[0, 0] == 2
        def test_fails_once():
            is_first = not os.path.exists("ran")
            open("ran", "w").close()
            assert not is_first
        def test_rounding_too(): assert (x @ x)[1, 1] > 1
        def test_hides_another_fault():
            assert (x @ x)[0, 0] > 1
            raise KeyError
        """,
    )
    result = simulate(scratch, jax_python).expect(1, "5 failed", "then fails at test_a.py:12.")
    assert result.text.count("because of the TPU's precision") == 1
    cases = junit_cases(scratch)
    for name, message in messages(scratch).items():
        for report in (message, cases[name].find("failure").text):
            assert ("precision" in report) == name.startswith("test_rounding")
    assert "fails without the TPU's rounding too" in messages(scratch)["test_wrong_anyway"]


@at_both_levels("0.10.2")
def test_compile_only_runs_no_kernel_and_min_kernels_counts_them(scratch, venv):
    scratch.write(
        "test_a.py",
        KERNELS
        + """
def test_kernels():
    for body in (jnp.sin, jnp.cos, jnp.sin):
        np.testing.assert_allclose(apply(body), 5)
def test_heavy(): assert (jnp.ones((2048, 2048)) @ jnp.ones((2048, 2048))).min() == 5
def test_light(): assert jnp.ones(3).sum() == 3
def test_wants_more_chips_later():
    apply(jnp.sin)
    jax.make_mesh((4,), ("x",))
    jnp.tan(1.0)
""",
    )
    scratch.configure("min-kernels = 2")
    simulate(scratch, venv.python, "--compile-only").expect(0, "0 not checked; 2 Pallas kernels")
    assert scratch.outcomes("tpu") == {
        "test_kernels": f"{venv.accepted} only",
        "test_heavy": f"{venv.accepted} only",
        "test_light": "passed",
        "test_wants_more_chips_later": f"{venv.accepted} only",
    }
    assert scratch.junit_names("tpu", "multi") == ["test_wants_more_chips_later"]
    simulate(scratch, venv.python, "--", "-k", "light").expect(1, "min-kernels")
    assert scratch.record("tpu")["exit_code"] == 1
    options = ("--simulate=v5e-8", "--compile-only", "--", "--collect-only")
    listing = simulate(scratch, venv.python, *options, CI="true")
    listing.expect(0, "test_light", "TPU compile check: OFF, since pytest only lists")


@pytest.mark.slow
def test_the_interpreters_own_programs_are_not_counted(scratch, jax_python):
    scratch.write("test_a.py", KERNELS + "def test_a(): assert np.min(apply(jnp.abs)) == 1")
    scratch.write(
        "test_b.py",
        KERNELS
        + """
def test_the_users_own_interpreter():
    from jax.experimental.pallas import tpu
    with tpu.force_tpu_interpret_mode():
        assert np.min(apply(jnp.abs)) == 1
""",
    )
    simulate(scratch, jax_python).expect(0, "0 rejected, 0 not checked; 1 Pallas kernel\n")


@pytest.mark.slow
def test_a_failed_lowering_never_switches_the_check_off(scratch, jax_python):
    scratch.write(
        "test_a.py",
        """
        import jax, jax.numpy as jnp
        from jax.extend.core import Primitive
        from jax.interpreters import mlir
        own = Primitive("own")
        own.def_abstract_eval(lambda x: x)
        mlir.register_lowering(own, lambda ctx, x: [x], platform="cpu")
        mlir.register_lowering(own, lambda ctx, x: open("missing.mlir"), platform="tpu")
        def test_first(): jax.jit(own.bind)(1.0)
        def test_second(): jnp.linalg.eigvals(jnp.eye(2))
        """,
    )
    simulate(scratch, jax_python).expect(1, "2 failed", "2 rejected")


def test_a_programs_two_lowerings_share_one_mlir_context(scratch, jax_python):
    scratch.write(
        "test_a.py",
        """
        import jax, jax.extend.core
        from jax.interpreters import mlir

        contexts = []
        def rule(ctx, x):
            contexts.append(ctx.module_context.context)
            return [x]
        own = jax.extend.core.Primitive("own")
        own.def_abstract_eval(lambda x: x)
        mlir.register_lowering(own, rule, platform="tpu")
        mlir.register_lowering(own, rule, platform="cpu")

        def test_a():
            assert [jax.jit(own.bind)(x) for x in (1.0, 2)] == [1, 2]
            first_tpu, first_cpu, second_tpu, second_cpu = contexts
            assert first_tpu is first_cpu is not second_tpu is second_cpu
        """,
    )
    simulate(scratch, jax_python).expect(0, "1 passed")


def test_compile_only_is_refused_where_it_would_check_nothing(scratch):
    simulate(scratch, scratch.python, "--compile-only", "--no-compile-check").expect(
        2, "--compile-only needs the compile check"
    )
