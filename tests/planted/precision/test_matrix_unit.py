"""A product is rounded exactly if libtpu's optimised program gives it to the matrix unit."""

import os
import random

import jax
import numpy as np
import pytest

SEEDS = range(int(os.environ.get("SHAPES", "6")))
SIZES = (1, 1, 1, 2, 3, 8, 130)


def compare(function, *shapes):
    # Rounded, these operands are ones, and so the results are whole numbers.
    operands = [np.full(shape, 1 + 2**-12, np.float32) for shape in shapes]
    compiled = jax.jit(function).lower(*operands).compile()
    result = np.asarray(compiled(*operands))
    exact = np.asarray(compiled(*map(np.ones_like, operands)))
    assert (" convolution(" in compiled.as_text()) == (result == exact).all(), shapes


@pytest.mark.parametrize("seed", SEEDS)
def test_dot(seed):
    choose = random.Random(seed)
    batch, rows, terms, columns = (
        choose.choices(SIZES[: 7 if axes == 1 else 6], k=axes)
        for axes in (choose.choice(counts) for counts in ((0, 0, 1), *[(0, 1, 1, 1, 2)] * 3))
    )
    batched = tuple(range(len(batch)))
    summed = tuple(range(len(batch), len(batch) + len(terms)))
    compare(
        lambda a, b: jax.lax.dot_general(a, b, ((summed, summed), (batched, batched))),
        (*batch, *terms, *rows),
        (*batch, *terms, *columns),
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    choose = random.Random(seed)
    batch, groups, inputs, filters = (choose.choice((1, 1, 2, 8)) for _ in range(4))
    window = choose.choices((1, 1, 3), k=choose.choice((1, 2)))
    image = [size + choose.choice((0, 1, 9)) for size in window]
    compare(
        lambda x, w: jax.lax.conv_general_dilated(
            x, w, [1] * len(window), "VALID", feature_group_count=groups
        ),
        (batch, groups * inputs, *image),
        (groups * filters, inputs, *window),
    )
