"""Supervise a command again and again, with a SIGTERM one call later each time.

Python runs a signal's handler when a function starts or a C function returns, and a profiler is
told of both. A hang ends this script with its stack.
"""

import contextlib
import faulthandler
import inspect
import itertools
import os
import signal
import subprocess
import sys

from accelci import process, signals
from accelci.errors import Interrupted


def signal_at(moment, sent):
    moments = itertools.count()

    def profile(frame, event, _arg):
        # The many calls within these two only convert numbers.
        if frame.f_globals["__name__"] in ("enum", "signal") or event not in ("call", "c_return"):
            return
        # Unlike a signal, a profiler's exception skips a resumed generator's `finally` in 3.10.
        if event == "call" and frame.f_code.co_flags & inspect.CO_GENERATOR:
            return
        if next(moments) == moment:
            sent.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
            print(sent[0], flush=True)
            signal.raise_signal(signal.SIGTERM)

    return profile


def supervise(stdout):
    with process.started(["sleep", "30"], stdout=stdout, guarded=sys.argv[1] == "guarded") as child:
        child.poll()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0)


for moment in itertools.count():
    faulthandler.dump_traceback_later(20, exit=True)
    sent, (reading, writing) = [], os.pipe()
    with contextlib.suppress(Interrupted), signals.cancellable():
        sys.setprofile(signal_at(moment, sent))
        supervise(writing)
        sys.setprofile(None)
        if not sent:
            break
        signal.pause()  # The signal must still have its effect.
    sys.setprofile(None)
    os.close(writing)
    os.read(reading, 1)  # Returns once the command is gone.
    os.close(reading)
