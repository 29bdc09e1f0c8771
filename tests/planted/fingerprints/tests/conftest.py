import os
import subprocess
from types import SimpleNamespace

import jax.numpy as jnp
import pytest


@pytest.fixture
def x():
    return jnp.ones((8, 128))


@pytest.fixture(scope="session")
def shared():
    yield jnp.arange(4.0)
    jnp.zeros(9)


@pytest.fixture(scope="session")
def server():
    subprocess.run(["true"], check=True)


@pytest.fixture
def beyond_the_cpu(tpu_compiler, x):
    """Without libtpu, the test goes on with stand-in values."""
    memory = tpu_compiler("v5e-1").compile(jnp.sin, x)
    return SimpleNamespace(is_stand_in=not memory.code)


def pytest_collection_modifyitems(items):
    if "REVERSED" in os.environ:
        items.reverse()
