"""Wait for a TPU's chips, and keep another run off them between our phases."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator, Sequence

from accelci import log
from accelci.errors import Unavailable
from accelci.hardware import tpu


@contextlib.contextmanager
def chips(
    wanted: Sequence[tpu.Chip], wait_seconds: float, needs_libtpu_lock: bool = False
) -> Iterator[None]:
    deadline, announced = time.monotonic() + wait_seconds, False
    while True:
        with contextlib.ExitStack() as claims:
            taken = [chip for chip in wanted if not _claim(chip, claims)]
            holders = list(map(str, tpu.holders(wanted))) if wanted else []
            if needs_libtpu_lock and (locker := tpu.lock_holder()):
                holders.append(locker)
            if not taken and not holders:
                yield
                return
        who = "; ".join(holders) or f"chip {taken[0].index} is held by another user's accelci run"
        if time.monotonic() >= deadline:
            raise Unavailable(
                f"The TPU is still busy after {wait_seconds:g} s: {who}. End that process, raise "
                "chip-wait, or choose other chips with TPU_VISIBLE_CHIPS."
            )
        if not announced:
            log.info(f"Waiting up to {wait_seconds:g} s: {who}.")
            announced = True
        time.sleep(0.2 + os.getpid() % 10 / 50)  # Two waiters must not stay in step.


def _claim(chip: tpu.Chip, claims: contextlib.ExitStack) -> bool:
    """Try to lock the chip until `claims` closes, and return whether that succeeded."""
    # Any user can lock the sysfs folder, and doing so leaves no file and does not open the device.
    descriptor = os.open(chip.sysfs, os.O_RDONLY)
    claims.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
