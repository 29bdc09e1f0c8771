"""The figures that jaxlib alone gives, and what a run does when it cannot have them."""

import json
import shutil

import pytest

from support.scratch import REPO

PRODUCT, MATRIX = 2 * 64**3, 4 * 64**2  # The FLOPs of one square, and the bytes of its operand.
SHARD = 2 * 16 * 64  # A quarter of such a matrix, in bfloat16.
MIB = 2**20


def about(value):
    # A loop's counter and a branch's test add a few operations.
    return pytest.approx(value, rel=0.001)


def moved(kind, count, size):
    return {kind: {"count": count, "bytes": count * size}}


ANSWERS = {
    "product": {"flops": PRODUCT, "bytes_moved": 3 * MATRIX, "hbm": 2 * MATRIX, "remarks": []},
    "elementwise": {"flops": 3 * 64**2, "bytes_moved": 2 * MATRIX, "nanoseconds": None},
    "elementwise_through_calls": {"bytes_moved": about(2 * MATRIX)},
    "sharded_cumulative_sum": {"flops": pytest.approx(1024 * 64, rel=7)},  # The halo takes more.
    "length_from_the_caller": {"flops": about(10 * PRODUCT), "remarks": []},
    "layers[checkpoint]": {},
    "layers[plain]": {},
    "axis_of_one_device": {"collectives": {}, "temporaries": 0},
    "under_mocks": {"flops": 2 * 1024**3},
    "convolution": {"flops": 2 * (2 * 16 * 10 * 10) * (8 * 3 * 3)},
    "cumulative_sum": {"flops": 64**2},
    "nested_loops": {"flops": about(50 * PRODUCT), "remarks": []},
    "counter[0 lt 7 2]": {"flops": about(4 * PRODUCT)},
    "counter[1 le 7 2]": {"flops": about(4 * PRODUCT)},
    "counter[7 gt 0 -3]": {"flops": about(3 * PRODUCT)},
    "counter[9 ge 0 -3]": {"flops": about(4 * PRODUCT)},
    "counter[2 ne 12 5]": {"flops": about(2 * PRODUCT)},
    "open_loop": {"flops": about(PRODUCT), "remarks": ["a loop of unknown length counts once"]},
    "branches": {"flops": about(2 * PRODUCT)},
    "gathered_in_a_loop": {
        "flops": about(3 * PRODUCT / 4),
        "collectives": moved("all-gather", 3, 4 * SHARD),
    },
    "by_hand": {
        "collectives": moved("all-reduce", 1, SHARD) | moved("reduce-scatter", 1, SHARD // 4)
    },
    "donation": {"arguments": SHARD, "results": SHARD, "donated": SHARD, "hbm": SHARD},
    "unusable_donation": {"results": 4 * SHARD, "donated": 0, "hbm": 5 * SHARD},
    "result_on_the_host": {"arguments": SHARD, "results": 0},
    "kernels": {
        "flops": about(3 * 10**9),
        "bytes_moved": about(3 * 10**7),
        "collectives": moved("all-reduce", 1, 2 * SHARD),
    },
    "kernel_without_estimate": {
        "temporaries": about(4 * MIB),
        "remarks": ["a kernel has no cost_estimate, so its FLOPs are left out"],
    },
    "ragged_product": {"flops": 2 * 1024**2 * 256, "temporaries": about(4 * MIB)},
    "callback": {"flops": 0, "remarks": []},
    "printed": {"flops": pytest.approx(PRODUCT / 4, rel=0.01), "remarks": []},
    "too_large_to_run": {"flops": about(2 * 2**54), "hbm": MIB + 4},
    "larger_slice": {"flops": 2 * 2**10 * 512**2, "collectives": moved("all-reduce", 1, MIB // 2)},
}


def simulate(scratch, python, name, *args, **env):
    args = ("test.tpu", "--python", python, "--workers=1", *args)
    return scratch.accelci(*args, ACCELCI_ARTIFACTS=name, **env).expect(0)


def shown(scratch, *args):
    (job,) = json.loads(scratch.accelci("cost", "--json", *args).expect(0).stdout)["jobs"]
    return job


@pytest.mark.parametrize(
    "python", ["jax_python", pytest.param("newest_jax_python", marks=pytest.mark.slow)]
)
def test_each_figure_is_what_the_program_does(scratch, python, request):
    shutil.copy(REPO / "tests/planted/cost/test_programs.py", scratch.root)
    simulate(scratch, request.getfixturevalue(python), "run")
    job = shown(scratch, "run")
    # The list starts with the most FLOPs, so each test is left with its largest program.
    programs = {
        test.partition("::test_")[2]: program
        for program in reversed(job["programs"])
        for test in program["tests"]
    }
    found = {name: {key: p[key] for key in ANSWERS[name]} for name, p in programs.items()}
    assert found == ANSWERS
    assert all(program["temporaries"] is not None for program in job["programs"])
    saving, plain = (programs[f"layers[{n}]"]["temporaries"] for n in ("checkpoint", "plain"))
    assert saving < plain / 2

    # Temporaries are only an estimate, so they do not count toward the HBM limit.
    assert programs["too_large_to_run"]["temporaries"] >= 2**38
    assert job["near_hbm_limit"] == []
    assert job["tiny_operations"]["test_programs.py::test_tiny"]["flops"] == 2 * 8**3
    assert (job["level"], job["sources"]["temporaries"]) == ("lowering", "CPU compiler")


# Only the backlog process has the backlog among its arguments.
SABOTAGE = """
import os, pickle, sys
def loads(data, own=pickle.loads):
    if b"doomed" in data: os.abort()
    return own(data)
if any(word.endswith("backlog") for word in sys.orig_argv): pickle.loads = loads
"""
LARGE_PROGRAMS = """
import jax, jax.numpy as jnp
def doomed(x): return jnp.sin(x @ x) @ x
def sound(x): return jnp.cos(x @ x) @ x
def test_a():
    for function in (doomed, sound): jax.jit(function)(jnp.ones((512, 512)))
"""


@pytest.mark.slow
def test_a_crash_of_the_compiler_costs_one_programs_figures_and_no_test(scratch, jax_python):
    scratch.write("sabotage/sitecustomize.py", SABOTAGE)
    scratch.write("test_a.py", LARGE_PROGRAMS)
    simulate(scratch, jax_python, "head", PYTHONPATH="sabotage")
    programs = {program["function"]: program for program in shown(scratch, "head")["programs"]}
    assert programs["sound"]["temporaries"] >= MIB
    assert (programs["doomed"]["flops"], programs["doomed"]["hbm"]) == (None, 2 * MIB)
    assert "crashed" in programs["doomed"]["remarks"][0]

    simulate(scratch, jax_python, "base")  # The cache has not kept the failure.
    result = scratch.accelci("cost", "base", "head", "--max-increase=5")
    result.expect(3, "Compared only in part", "The head lacks some figures of doomed")
