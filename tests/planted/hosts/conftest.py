import jax
import pytest

jax.distributed.initialize()  # As a suite for a slice would.


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.multiaccelerator)
