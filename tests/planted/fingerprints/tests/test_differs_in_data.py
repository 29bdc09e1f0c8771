import functools
from pathlib import Path

import pytest


@functools.cache
def golden():
    return float(Path(__file__).with_name("golden.txt").read_text())


@pytest.mark.parametrize("again", range(2))
def test_expected_value_from_a_file(x, again):
    assert abs(x.max() - golden()) < 0.1
