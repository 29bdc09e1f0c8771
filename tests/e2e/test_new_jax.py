"""A change in JAX that breaks the hooks is reported by name, and is never green in CI."""

import re

import pytest

from support.pythons import at_both_levels

CI = {"CI": "true", "ACCELCI_SIMULATE": "v5e-8"}
PARTS = ("compile check", "identity", "precision")
EIG = "import jax\ndef test_a(): jax.numpy.linalg.eigvals(jax.numpy.eye(2))\n"
KERNEL = """
def test_kernel():
    import jax
    from jax.experimental import pallas as pl
    def kernel(x_ref, out_ref): out_ref[...] = x_ref[...] + 1
    x = jax.numpy.ones((8, 128))
    assert pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x).min() == 2
"""
LOWER, COMPILE = (
    ("interpreters.mlir", "lower_jaxpr_to_module"),
    ("compiler", "compile_or_get_cached"),
)
# JAX calls a function that accelci has not wrapped, so no program reaches the hook.
BYPASSED = """
import jax._src.{0} as module
module.{1} = module.{1}.__wrapped__
"""
# The hook is reached, and what it passes on no longer suits JAX.
BROKEN = """
import jax._src.{0} as module
def refuse(*args, **kwargs): raise TypeError("a new argument is missing")
hook, hooked = module.{1}, module.{1}.__wrapped__
import inspect
refuse.__signature__ = inspect.signature(hooked)
for cell in hook.__closure__:
    if cell.cell_contents is hooked:
        cell.cell_contents = refuse
"""


def simulate(scratch, python, *args, **env):
    return scratch.accelci("test.tpu", "--python", python, *args, "--", "-n0", **env)


def change_jax(scratch, change):
    """Make the change while `import jax` runs, which is before accelci's hooks go in."""
    scratch.write(
        "site/sitecustomize.py",
        f"""
        import sys
        class Finder:
            def find_spec(self, name, path=None, target=None):
                if name == "jax.ffi":  # JAX imports this near its end.
                    sys.meta_path.remove(self)
                    exec({change!r}, {{}})
        sys.meta_path.insert(0, Finder())
        """,
    )
    scratch.env["PYTHONPATH"] = str(scratch.root / "site")


@at_both_levels("0.10.2")
def test_a_jax_that_gets_past_the_hooks_is_said_and_counts_nothing(scratch, venv):
    scratch.write("conftest.py", BYPASSED.format(*LOWER))
    scratch.write("test_a.py", f"import jax.experimental.pallas\n{EIG}{KERNEL}")
    said = (f"TPU {part}: OFF, jax 0.10.2 breaks accelci's hooks" for part in PARTS)
    simulate(scratch, venv.python).expect(0, *said, "level, with every part off)")
    assert scratch.record("tpu")["compile_check"][venv.accepted] == 0
    simulate(scratch, venv.python, **CI).expect(3, "broke")


def test_a_renamed_parameter_is_found_before_any_hook_goes_in(scratch, jax_python):
    rename = (
        "from jax._src import compiler\n"
        "own = compiler.compile_or_get_cached\n"
        "compiler.compile_or_get_cached = lambda backend, code, *rest: own(backend, code, *rest)"
    )
    change_jax(scratch, rename)
    scratch.write("test_a.py", f"import jax\nTABLE = jax.numpy.arange(3) + 1\n{EIG}")
    result = simulate(scratch, jax_python, **CI)
    result.expect(3, "jax._src.compiler.compile_or_get_cached takes no `computation`", "1 passed")


@pytest.mark.slow
def test_a_plain_program_is_proved_with_every_part_switched_off(scratch, jax_python):
    scratch.configure("tpu-identity = false\ntpu-precision = false\ncompile-check = false")
    scratch.write("test_a.py", EIG)
    simulate(scratch, jax_python, **CI).expect(0)
    scratch.write("conftest.py", BYPASSED.format(*COMPILE))
    simulate(scratch, jax_python, **CI).expect(3, "got past the hook for compiling")
    simulate(scratch, jax_python, ACCELCI_REQUIRE_COMPILE_CHECK="false", **CI).expect(0, "OFF")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "hooked"), [("conftest.py", LOWER), ("test_a.py", LOWER), ("test_a.py", COMPILE)]
)
def test_the_hooks_are_blamed_if_they_break_a_modules_import(scratch, jax_python, file, hooked):
    scratch.write("test_b.py", "")
    scratch.write(file, f"{BROKEN.format(*hooked)}\nimport jax\nTABLE = jax.numpy.arange(3) + 1")
    result = simulate(scratch, jax_python, **CI).expect(3)
    assert re.search("breaks accelci's hooks: .*TypeError: a new", result.text), result.text


@pytest.mark.slow
def test_an_interpreter_that_runs_nothing_is_not_taken_for_a_hard_kernel(scratch, jax_python):
    scratch.write(
        "conftest.py",
        """
        import pytest
        @pytest.fixture(autouse=True)
        def changed():
            from jax._src.pallas.mosaic.interpret import interpret_pallas_call
            interpret_pallas_call.interpret_pallas_call = None
        """,
    )
    scratch.write("test_a.py", KERNEL)
    simulate(scratch, jax_python, **CI).expect(3, "TPU interpreter: OFF", "1 lowered only")
