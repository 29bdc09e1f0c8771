"""Turn the signals that cancel a run into an exception, or put them off for a moment."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

from accelci.errors import Interrupted

_RESEND_AFTER_SECONDS = 0.5  # Long enough to leave the finalizer, even on a busy machine.


@contextlib.contextmanager
def cancellable() -> Iterator[None]:
    """Raise Interrupted at the first signal, and ignore later ones so that clean-up finishes."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stopping = False

    def interrupt(number: int, _frame: FrameType | None) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            raise Interrupted(number)

    def send_again(dropped: "sys.UnraisableHookArgs") -> None:
        """Repeat a signal that came during a finalizer, since Python drops exceptions there."""
        nonlocal stopping
        if isinstance(dropped.exc_value, Interrupted):
            args = (threading.get_ident(), dropped.exc_value.signal_number)
            threading.Timer(_RESEND_AFTER_SECONDS, signal.pthread_kill, args).start()
            stopping = False
        else:
            previous_hook(dropped)

    previous_hook, sys.unraisablehook = sys.unraisablehook, send_again
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup asks us to ignore it.
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the signals that cancel a run until the block has ended."""
    # A signal mask would not do, since the kernel would then pick another thread.
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _frame: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) != signal.SIG_IGN  # A child must inherit that.
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for delayed in received:
            signal.raise_signal(delayed)
