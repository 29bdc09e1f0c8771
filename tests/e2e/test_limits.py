"""A kernel's memory and the known refusals, with a real JAX. libtpu's tier checks the rules."""

import json
import shutil

import pytest

from accelci_pytest.simulation.known_refusals import TABLE
from support.pythons import at_both_levels
from support.scratch import REPO

PLANTED = REPO / "tests/planted/limits"
KERNEL = """
import os
os.environ["LIBTPU_INIT_ARGS"] = "--xla_tpu_scoped_vmem_limit_kib=2048"
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import pallas as pl

def doubled(rows):
    def double(x_ref, out_ref): out_ref[...] = 2 * x_ref[...]
    block, x = pl.BlockSpec((rows, 128), lambda i: (i, 0)), np.ones((4096, 128), np.float32)
    return pl.pallas_call(double, x, grid=(4096 // rows,), in_specs=[block], out_specs=block)(x)

def test_fits(): assert doubled(int(os.environ["ROWS"])).min() == 2
def test_too_large():
    os.environ["LIBTPU_INIT_ARGS"] = ""  # libtpu has read it by now.
    doubled(2048)
"""


def simulate(scratch, python, tpu, *args, **env):
    options = ("--python", python, "--workers", "1", "--simulate", tpu)
    return scratch.accelci("test.tpu", *options, *args, **env)


@at_both_levels("0.10.2", "newest", quick=1)
def test_limits_and_refusals_are_those_of_a_chip(scratch, venv):
    shutil.copytree(PLANTED, scratch.root, dirs_exist_ok=True)
    result = simulate(scratch, venv.python, "v6e-4").expect(0)
    record, outcomes = scratch.record("tpu"), scratch.outcomes("tpu")
    warnings = record["compile_check"]["warnings"]
    if venv.has_libtpu:
        assert not warnings
        return
    assert "Warning: test_kernel_memory.py" in result.text
    assert not any("cannot read" in each or "arith.max" in each for each in warnings)
    assert sum("at least 32.00M of its 32.00M of VMEM" in each for each in warnings) == 1
    for row in (row for row in TABLE if row.name != "custom_partitioning"):
        holds = row.holds_for(record["packages"]["jax"])
        error = row.error.format(name="arith.addi", target="my_kernel")
        for generation in row.generations:
            assert (outcomes[f"test_row[{row.name}-{generation}]"] == "passed") == holds
            assert any(f"A {generation} rejects" in w and error in w for w in warnings) != holds


@pytest.mark.slow
def test_a_refusal_says_what_to_do_and_cost_shows_a_kernels_growth(scratch, jax_python):
    scratch.write("test_a.py", KERNEL)
    simulate(scratch, jax_python, "v5e-1", "--", "-n0", "-k", "fits", ROWS="256").expect(0)
    shutil.copytree(scratch.root / "test-artifacts", scratch.root / "base")
    page = scratch.root / "page.md"
    env = {"ROWS": "1024", "GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(page)}
    simulate(scratch, jax_python, "v5e-1", "--", "-n0", **env).expect(1)
    assert "needs at least 2.00M of its 2.00M of VMEM" in page.read_text().replace("\\", "")

    (refused,) = (t for t in scratch.record("tpu")["phases"][0]["tests"] if t["message"])
    assert (refused["id"], refused["line"]) == ("test_a.py::test_too_large", 9)
    for words in (
        "memory space vmem for kernel double",
        "size 4.00M and limit 2.00M",
        "2.00M: input window allocation for operator input 0. The window shape is f32[2048,128]",
        "xla_tpu_scoped_vmem_limit_kib in LIBTPU_INIT_ARGS. Use smaller blocks",
        "vmem_limit_bytes=4194304",
    ):
        assert words in refused["message"]

    scratch.accelci("cost", "base").expect(0, "double  512 KiB  2 MiB  25%")
    changes = json.loads(scratch.accelci("cost", "base", "test-artifacts", "--json").stdout)
    growth = [(c["figure"], c["base"], c["head"]) for c in changes["jobs"][0]["changes"]]
    assert ("VMEM of double", 2**19, 2**21) in growth
