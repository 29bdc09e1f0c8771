import jax
import pytest

jax.distributed.initialize()  # As a suite for a slice would.


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in ("test_slice.py", "test_stuck.py"):
            item.add_marker(pytest.mark.multiaccelerator)
