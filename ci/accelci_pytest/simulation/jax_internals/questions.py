"""Notice when code asks JAX which devices there are."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import jax
from jax._src import xla_bridge
from jax._src.lib import xla_client

_QUESTIONS = ("devices", "local_devices", "device_count", "local_device_count")
_ABOUT_HOSTS = (
    (jax, "process_count"),
    (xla_bridge, "process_count"),
    (jax.distributed, "is_initialized"),
)
# Modules of JAX that only look for the default device, or for the host's CPU.
_DISPATCH = tuple(
    f"{jax.__path__[0]}/_src/{name}.py"
    for name in ("xla_bridge", "interpreters/pxla", "dispatch", "pjit", "callback", "debugging")
)


def watch(asked: Callable[[FrameType], None], about_hosts_too: bool) -> None:
    """Call `asked` with the caller's frame on each such query."""

    def watched(question: Any) -> Any:
        @functools.wraps(question)
        def ask(*args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            if caller.f_code.co_filename not in _DISPATCH:
                asked(caller)
            return question(*args, **kwargs)

        if hasattr(question, "cache_clear"):
            vars(ask)["cache_clear"] = question.cache_clear
        return ask

    for owner in (jax, xla_bridge, xla_client.Client):
        for name in _QUESTIONS:
            setattr(owner, name, watched(getattr(owner, name)))
    if about_hosts_too:
        for owner, name in _ABOUT_HOSTS:
            setattr(owner, name, watched(getattr(owner, name)))
