"""Nothing can show that these are unchanged."""

import multiprocessing
import os
import socket

import jax
import jax.numpy as jnp
import pytest


def test_subprocess():
    os.system("true")


def test_subprocess_by_multiprocessing():
    process = multiprocessing.get_context("spawn").Process(target=os.getpid)
    process.start()
    process.join()


@pytest.mark.parametrize("again", range(2))
def test_subprocess_of_a_fixture(server, again):
    pass


def test_network():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        client.connect(server.getsockname())


def test_skipped():
    pytest.skip("not today")


@pytest.mark.xfail
def test_xfailed():
    raise AssertionError


@pytest.mark.no_compile_check
def test_exempt(x):
    assert x.max() == 1


def test_not_seen(x):
    executable = jax.jit(jnp.sin).lower(x).compile().runtime_executable()
    executable.execute_sharded([x])
