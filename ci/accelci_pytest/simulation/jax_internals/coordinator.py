"""Notice when code waits for other processes at JAX's coordinator."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from jax._src.lib import _jax

_WAITS = {
    "wait_at_barrier": "at the barrier",
    "blocking_key_value_get": "for the key",
    "blocking_key_value_get_bytes": "for the key",
}


def watch_long_waits(
    seconds: float, waiting: Callable[[str], AbstractContextManager[None]]
) -> None:
    """Wrap each wait whose timeout exceeds `seconds` in `waiting(description)`."""

    def watched(own: Any, what: str) -> Any:
        def wait(client: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            name = args[0] if args else kwargs.get("barrier_id", kwargs.get("key"))
            milliseconds = args[1] if len(args) > 1 else kwargs.get("timeout_in_ms", 0)
            if milliseconds <= seconds * 1000:
                return own(client, *args, **kwargs)
            with waiting(f"{what} {name!r}"):
                return own(client, *args, **kwargs)

        return wait

    client = _jax.DistributedRuntimeClient
    for method, what in _WAITS.items():
        setattr(client, method, watched(getattr(client, method), what))
