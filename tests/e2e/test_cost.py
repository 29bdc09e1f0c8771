"""Changes in cost at both levels, for the model in examples/transformer and for optax."""

import json
import shutil

import pytest

from support import optax
from support.pythons import at_both_levels
from support.scratch import REPO

EXAMPLE = REPO / "examples/transformer"
GATHERED = (
    "    x = x + attend(",
    "    x = jax.lax.with_sharding_constraint(x, NamedSharding(make_mesh(), PartitionSpec()))\n"
    "    x = x + attend(",
)
# Planted regressions: the edit, the test that shows it, the figure that must rise without libtpu.
PLANTS = {
    "lost_donation": ((", donate_argnums=0", ""), "full_size", "HBM"),
    "float32": (("jnp.bfloat16", "jnp.float32"), "full_size", "bytes moved"),
    "no_checkpoint": (("jax.checkpoint(layer)", "layer"), "full_size", "temporaries"),
    "all_gather": (GATHERED, "full_size", "all-gather"),
    "recompiled": (
        ("= train_step(weights", "= jax.jit(functools.partial(update), donate_argnums=0)(weights"),
        "loss_falls",
        "compilations",
    ),
}
WITH_LIBTPU = {"bytes moved": "HBM", "temporaries": "HBM"}


def simulate(scratch, python, name, *args, code=0):
    scratch.accelci("test.tpu", "--python", python, *args, ACCELCI_ARTIFACTS=name).expect(code)


def changes(scratch, *args, code=0):
    (job,) = json.loads(scratch.accelci("cost", "--json", *args).expect(code).stdout)["jobs"]
    return job


def write_copy(scratch, name, test, *edits):
    model, tests = (
        (EXAMPLE / file).read_text() for file in ("transformer.py", "tests/test_transformer.py")
    )
    for old, new in edits:
        assert old in model
        model = model.replace(old, new)
    scratch.write(f"{name}.py", model + "\nimport functools\n")
    tests = tests.replace("import transformer", f"import {name} as transformer")
    other = "test_the_loss_falls" if test == "full_size" else "test_the_full_size_fits"
    scratch.write(f"test_{name}.py", f"{tests}\ndel {other}\n")


@at_both_levels("newest")
def test_each_plant_is_reported_against_its_function(scratch, venv):
    for name, (_, test, _) in PLANTS.items():
        write_copy(scratch, name, test)
    write_copy(scratch, "renamed", "full_size")
    simulate(scratch, venv.python, "base", "--workers=1")
    for name, (edit, test, _) in PLANTS.items():
        write_copy(scratch, name, test, edit)
    renames = (
        ("update", "descend"),
        ("layer(", "block("),
        ("(layer)", "(block)"),
        ("\n\n", "\n\n\n"),
    )
    write_copy(scratch, "renamed", "full_size", *renames)
    simulate(scratch, venv.python, "head", "--workers=1")

    job = changes(scratch, "base", "head", "--max-increase=5", code=1)
    alarms = {(c["file"], c["function"], c["figure"]) for c in job["changes"] if c["too_much"]}
    for name, (_, _, figure) in PLANTS.items():
        figure = WITH_LIBTPU.get(figure, figure) if venv.has_libtpu else figure
        assert (f"{name}.py", "update", figure) in alarms
    assert {change["file"] for change in job["changes"]} == {f"{name}.py" for name in PLANTS}
    assert (job["new"], job["removed"]) == ([], [])
    for change in job["changes"]:
        line = (scratch.root / change["file"]).read_text().splitlines()[change["line"] - 1]
        assert line.startswith("def update(")
        assert change["tests"][0].startswith(f"test_{change['file']}::")


SHARING_TESTS = """
import jax, jax.numpy as jnp, pytest
from helpers import cube, square
TABLE = jnp.arange(5.0)
@pytest.fixture(scope="module")
def shared(): return square(jnp.ones((16, 16)))
def test_a(shared): square(jnp.ones((16, 16))) + 1
def test_b(shared): square(jnp.ones((16, 16)))
def test_c(): square(square(jnp.ones((16, 16)))) + 1
def test_d(): jax.grad(lambda x: cube(x).sum())(jnp.ones((16, 16)))
def test_e(): jax.grad(lambda x: cube(x).sum())(jnp.ones((16, 16)))
@pytest.fixture(scope="session")
def wide(): return square(jnp.ones((512, 512)))
def test_f(wide): pass
def test_g(wide): pass
@pytest.mark.multiaccelerator
def test_h(wide): pass
def test_large(tpu_compiler):
    tpu_compiler("v5e-1").compile(jnp.negative, jax.ShapeDtypeStruct((7, 2**14, 2**14), "float32"))
"""


@at_both_levels("0.10.2")
def test_order_workers_and_the_cache_change_nothing(scratch, venv):
    helpers = "import jax\n@jax.jit\ndef square(x): return x @ x\n"
    scratch.write("helpers.py", helpers + "@jax.jit\ndef cube(x): return x @ x @ x")
    scratch.write("test_a.py", SHARING_TESTS)
    simulate(scratch, venv.python, "base", "--workers=1")
    scratch.write("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")
    simulate(scratch, venv.python, "head", "--workers=2", "--", "--dist=load")
    base, head = (
        json.loads((scratch.root / n / "tpu/run.json").read_text()) for n in ("base", "head")
    )
    assert base["cost"] == head["cost"]
    scratch.accelci("cost", "base", "head", "--max-increase=0").expect(0, "No change", "estimates")

    job = changes(scratch, "head")
    _, square = (program for program in job["programs"] if program["function"] == "square")
    assert (square["file"], square["line"], square["compilations"]) == ("helpers.py", 2, 1)
    assert square["flops"] >= 2 * 16**3
    users = ["shared (fixture)", "test_a", "test_b", "test_c"]
    assert square["tests"] == [f"test_a.py::{user}" for user in users]
    # JAX calls the two halves of an eager gradient through a cache of their own.
    halves = [program["tests"] for program in job["programs"] if program["function"] == "cube"]
    assert halves == [["test_a.py::test_d", "test_a.py::test_e"]] * 2
    assert not [program for program in job["programs"] if program["function"].startswith("add ")]
    assert job["tiny_operations"]["test_a.py::test_c"]["flops"] >= 16**2
    (near,) = job["near_hbm_limit"]
    assert (near["hbm"], near["tests"]) == (14 * 2**30, ["test_a.py::test_large"])


@pytest.mark.slow
def test_two_runs_of_optax_report_no_change(scratch, tmp_path):
    # One shard keeps this test short. benchmarks/cost_figures.py compares the whole slice.
    scratch.root, python = optax.unpack(tmp_path), optax.python("jax==0.11.0")
    for name, workers in (("base", 1), ("head", 2)):
        options = ("--simulate=v5e-8", "--shard=1/16", f"--workers={workers}")
        simulate(scratch, python, name, *options, "--", *optax.PATHS)
    job = changes(scratch, "base", "head")
    assert [job[key] for key in ("changes", "new", "removed", "partly_compared")] == [[]] * 4
    assert job["unchanged"] > 20


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(["--no-libtpu"], marks=pytest.mark.slow),
        pytest.param([], marks=pytest.mark.libtpu),
    ],
    ids=["lowering", "compiler"],
)
def test_since_runs_both_with_one_lock_and_leaves_the_tree_alone(scratch, flags):
    shutil.copy(EXAMPLE / "pyproject.toml", scratch.root)
    # Both runs must get the files of a submodule, which no checkout of a commit has.
    scratch.write("vendor/constants.py", "SCALE = 2")
    for command in (["init"], ["add", "--all"], ["commit", "--message=constants"]):
        scratch.git("-C", "vendor", *command)
    model = "import jax, vendor.constants\n@jax.jit\n"
    model += "def step(x): return x.astype('bfloat16') * vendor.constants.SCALE\n"
    test = "import jax, transformer\ndef test_a(): transformer.step(jax.numpy.ones((2048, 1024)))"
    scratch.write("transformer.py", model)
    scratch.write("tests/test_a.py", test)
    scratch.write("tests/test_gone.py", "def test_gone(): pass")
    scratch.commit()
    scratch.write("transformer.py", model.replace("bfloat16", "float32"))
    scratch.write("tests/test_untracked.py", "import jax\ndef test_new(): jax.numpy.arange(2**20)")
    (scratch.root / "tests/test_gone.py").unlink()

    def tree():
        return {path: path.stat().st_mtime_ns for path in scratch.root.rglob("*")}

    before = tree()
    args = ("--since=HEAD", "--json", "--workers=1", "--max-increase=10", *flags)
    result = scratch.accelci("cost", *args).expect(1, "step (transformer.py:2): HBM rose")
    assert tree() == before
    (job,) = json.loads(result.stdout)["jobs"]
    assert [program["tests"] for program in job["new"]] == [["tests/test_untracked.py::test_new"]]
    records = sorted(scratch.root.parent.glob("cache/cost/*/*/run.json"))
    base, head = (json.loads(path.read_text()) for path in records)
    assert base["lock"] == head["lock"]
    assert (base["dirty"], head["dirty"]) == (False, True)
    assert "test_gone" not in str(head["phases"])
