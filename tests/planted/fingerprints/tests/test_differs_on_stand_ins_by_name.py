import functools
import importlib

import pytest


@functools.cache
def limit():
    return importlib.import_module("mylib." + "loaded").LIMIT


@pytest.mark.parametrize("again", range(2))
def test_code_loaded_by_name(beyond_the_cpu, again):
    assert limit()
