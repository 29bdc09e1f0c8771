"""Monkeypatch JAX's functions, and undo the patches."""

from collections.abc import Callable
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._originals: list[tuple[Any, str, Any]] = []

    def wrap(self, owner: Any, name: str, replacement: Callable[..., Any]) -> None:
        """Replace a function or a property. The replacement's first argument is the original."""
        own = getattr(owner, name)
        function = own.fget if isinstance(own, property) else own

        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return replacement(function, *args, **kwargs)

        vars(wrapped)["__wrapped__"] = function
        setattr(owner, name, wrapped if function is own else property(wrapped))
        self._originals.append((owner, name, own))

    @property
    def are_installed(self) -> bool:
        return bool(self._originals)

    def remove(self) -> None:
        while self._originals:
            setattr(*self._originals.pop())
