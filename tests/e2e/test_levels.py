"""What a run at the lowering level says and finds, with a real JAX and no libtpu."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest

from accelci.hardware import catalog
from accelci.testrun import simulation
from support import wheels
from support.scratch import REPO

KERNEL = """
import jax, jax.numpy as jnp, numpy as np, pytest, unittest
from jax.experimental import pallas as pl

def square(x):
    def kernel(x_ref, out_ref): out_ref[...] = x_ref[...] * x_ref[...]
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)
ONES = np.ones((32, 128), np.float32)
"""


def simulate(scratch, python, *args, **env):
    return scratch.accelci("test.tpu", "--python", python, "--workers", "1", *args, **env)


def test_every_output_names_the_level_and_nothing_is_called_compiled(scratch, jax_python):
    del scratch.env["ACCELCI_LIBTPU"]  # With --python, no index is asked.
    scratch.write(
        "test_a.py",
        KERNEL
        + """
def test_runs(): assert square(ONES).min() == 1
METHODS = ["as_text", "cost_analysis", "memory_analysis", "runtime_executable"]
@pytest.mark.parametrize("what", METHODS)
def test_asks(what): assert getattr(jax.jit(jnp.sin).lower(1.0).compile(), what)() == "a TPU's"
def test_expects():
    with pytest.raises(Exception, match="Mosaic"): square(ONES)
@pytest.mark.xfail(strict=True)
def test_expects_strictly(): square(ONES)
class Case(unittest.TestCase):
    def test_expects_as_a_case(self):
        with self.assertRaisesRegex(Exception, "Mosaic"): square(ONES)
    @unittest.expectedFailure
    def test_expects_to_fail(self): square(ONES)
def test_is_wrong(): assert square(ONES).min() == 2
""",
    )
    page = scratch.root / "page.md"
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(page), "ACCELCI_SIMULATE": "v5e-8"}
    result = simulate(scratch, jax_python, **env).expect(1, "1 lowered only: only libtpu can")
    banner, why = result.stdout.splitlines()[:2]
    assert banner.endswith("no TPU is used (lowering level)")
    assert re.fullmatch(
        r"  No libtpu, as this Python lacks it\. It would add .* To get it, .*", why
    )

    record = scratch.record("tpu")
    assert record["counts"] == {"passed": 1, "lowered only": 4, "failed": 5}
    assert record["simulation"].items() >= {"level": "lowering", "without_libtpu": why[2:]}.items()
    assert (record["compile_check"]["compiled"], record["compile_check"]["kernels"]) == (0, 1)
    for test in record["phases"][0]["tests"]:
        assert ("compiler was absent" in (test["message"] or "")) == ("expects" in test["id"]), test

    junit = scratch.artifact("tpu", "junit-single.xml")
    properties = {p.get("name"): p.get("value") for p in ElementTree.parse(junit).iter("property")}
    assert properties["accelci.level"] == "lowering"
    report = scratch.accelci("report", "test-artifacts").text
    cost = scratch.accelci("cost", "test-artifacts").expect(0, "not measurements").text
    timeline = scratch.artifact("tpu", "timeline.svg")
    for text in (
        result.text,
        page.read_text(),
        junit.read_text(),
        timeline.read_text(),
        report,
        cost,
    ):
        assert "(lowering level)" in text
        assert not re.search(r"\bcompiled\b", text, re.I), text


@pytest.mark.slow
@pytest.mark.parametrize("python", ["jax_python", "newest_jax_python"])
def test_stand_ins_are_sharded_as_real_results_and_only_certain_needs_count(
    scratch, python, request
):
    scratch.write(
        "test_a.py",
        """
        import jax, jax.numpy as jnp, pytest
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        pytestmark = pytest.mark.multiaccelerator

        def on(*spec):
            mesh = jax.make_mesh((2, 4), ("a", "b"), axis_types=(AxisType.Auto,) * 2)
            return NamedSharding(mesh, P(*spec))

        def repeated(times):
            def function(x, y):
                x = jax.lax.scan(lambda x, _: (x + 1, None), x, length=times)[0]
                return x.T, x.sum(0), x.sum(), jax.lax.with_sharding_constraint(y, on(("b", "a")))
            return jax.jit(function)(jax.device_put(jnp.ones((8, 8)), on("a", "b")), jnp.ones(8))

        def test_shardings():
            real, stand_ins = repeated(1), repeated(2**31 - 1)
            with open("shardings", "w") as file:
                print(*[a.sharding == b.sharding for a, b in zip(real, stand_ins)], file=file)
                print(stand_ins[0].sharding.spec == P("b", "a"), file=file)

        def gibibytes(count, *spec):
            return jax.ShapeDtypeStruct((count, 2**14, 2**14), "float32", sharding=on(*spec))

        @pytest.mark.parametrize(
            ("argument", "options", "fits"),
            [
                ((56, ("a", "b")), {}, True),  # 7 GiB in and 7 GiB out on each device.
                ((64, ("a", "b")), {}, False),
                ((64, ("a", "b")), {"donate_argnums": 0}, True),
                ((8,), {}, False),  # A replicated result is whole on each device.
                ((8,), {"out_shardings": ("a",)}, True),
                ((64, ("a", "b")), {"out_shardings": "host"}, True),
            ],
        )
        def test_hbm(argument, options, fits):
            shape = gibibytes(*argument)
            if out := options.get("out_shardings"):
                host = shape.sharding.with_memory_kind("pinned_host")
                options = {"out_shardings": host if out == "host" else on(*out)}
            lowered = jax.jit(jnp.negative, **options).lower(shape)
            if fits:
                lowered.compile()
            else:
                with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
                    lowered.compile()

        def test_temporaries_that_would_exhaust_this_machine():
            jax.jit(lambda x: jnp.sort(jnp.outer(x, x), axis=0)[0])(jnp.ones(2**18))
        """,
    )
    scratch.write("sysroot/proc/meminfo", "MemTotal: 8000000 kB\nMemAvailable: 8000000 kB\n")
    scratch.configure("cpu-time-limit = 50\n")
    result = simulate(scratch, request.getfixturevalue(python))
    result.expect(0, "2 lowered only, 6 passed", "over cpu-time-limit")
    assert set((scratch.root / "shardings").read_text().split()) == {"True"}


@pytest.mark.slow
def test_a_libtpu_that_cannot_be_used_leaves_the_lowering_level(scratch, jax_python):
    # An empty package makes the venv claim to have libtpu.
    del scratch.env["ACCELCI_LIBTPU"]
    scratch.env["PYTHONPATH"] = str(wheels.tiny(scratch.root / "empty", "libtpu", "0.0.1"))
    scratch.write("test_a.py", "import jax\ndef test_a(): jax.numpy.linalg.eig(jax.numpy.eye(2))")
    simulate(scratch, jax_python).expect(1, "(lowering level) rejects", "it cannot be used")
    assert scratch.record("tpu")["simulation"]["level"] == "lowering"
    simulate(scratch, jax_python, "--simulate=v5e-8", CI="true").expect(3, "libtpu cannot be used")
    simulate(scratch, jax_python, "--simulate=v5e-8", "--no-libtpu", CI="true").expect(1, "rejects")


COMPARE = """
import json, sys
from accelci_pytest.protocol import CompilerPlan, PluginPlan, TpuTarget
from accelci_pytest.simulation.libtpu.compiler_level import CompilerLevel
from accelci_pytest.simulation.lowering_level import LoweringLevel

folder, tpu = sys.argv[1], TpuTarget(**json.loads(sys.argv[2]))
compiler = CompilerLevel(PluginPlan(folder, "cpu", 1, 0, None, None), CompilerPlan("", "", folder))
print(json.dumps([vars(level.describe(tpu)) for level in (LoweringLevel(), compiler)]))
compiler.stop()
"""


@pytest.mark.libtpu
@pytest.mark.parametrize("chips", [4, 16])
@pytest.mark.parametrize("generation", catalog.GENERATIONS.values(), ids=catalog.GENERATIONS)
def test_the_catalog_describes_a_tpu_as_libtpu_does(
    scratch, newest_libtpu_python, generation, chips
):
    target = simulation.target_of(catalog.with_chips(generation, chips, ""))
    argv = [newest_libtpu_python, "-c", COMPARE, scratch.root, json.dumps(vars(target))]
    env = scratch.env | {"PYTHONPATH": str(REPO / "ci")}
    ours, theirs = json.loads(subprocess.check_output(argv, env=env))
    assert ours["matrix_unit_takes_vectors"] == theirs["matrix_unit_takes_vectors"]
    for own, real in zip(ours["devices"], theirs["devices"], strict=True):
        limit = own.pop("device_memory_bytes_limit")
        assert limit == pytest.approx(real.pop("device_memory_bytes_limit", limit), abs=2**30 / 50)
        assert own == real

    def without_processes(description):
        return re.sub(r"(process(_index)?=)\d+", r"\g<1>0", str(description["names"]))

    assert without_processes(ours) == without_processes(theirs)
