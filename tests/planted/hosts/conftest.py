import jax
import pytest
from jax.experimental import multihost_utils

jax.distributed.initialize()  # As a suite for a slice would.


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):
        multihost_utils.sync_global_devices("the end")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in ("test_slice.py", "test_stuck.py"):
            item.add_marker(pytest.mark.multiaccelerator)
