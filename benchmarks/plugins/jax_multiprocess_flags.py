"""Give JAX's multi-process tests the flags that their own launcher would."""

import os

from absl import flags


def pytest_runtest_setup():
    if not flags.FLAGS.is_parsed():
        flags.FLAGS(["pytest", f"--num_processes={os.environ.get('JAX_NUM_PROCESSES', 1)}"])
