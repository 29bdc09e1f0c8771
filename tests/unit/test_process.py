"""The supervisor of child processes."""

import signal
import subprocess
import sys
import time

import pytest

from accelci import signals
from accelci.errors import Interrupted
from support.scratch import REPO


@pytest.mark.parametrize("kind", ["guarded", "unguarded"])
def test_a_sigterm_at_any_moment_ends_the_run_and_its_command(kind):
    argv = [sys.executable, "-m", "support.interrupt_everywhere", kind]
    done = subprocess.run(argv, cwd=REPO / "tests", capture_output=True, text=True)
    places = done.stdout.splitlines()
    assert done.returncode == 0, f"After a signal at {places[-1:]}:\n{done.stderr}"
    assert any("subprocess.py" in place for place in places)


def test_a_signal_during_a_finalizer_is_not_lost():
    class SignalsWhenFreed:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)

    def work():
        SignalsWhenFreed()
        time.sleep(20)

    with pytest.raises(Interrupted, match="SIGTERM"), signals.cancellable():
        work()
