"""Merge environment variables from several sources."""

from collections.abc import Mapping

_FLAG_LISTS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")


def layered(*layers: Mapping[str, str]) -> dict[str, str]:
    """Merge the layers. Later ones win, but lists of flags such as XLA_FLAGS are joined."""
    result: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            result[name] = (
                f"{result.get(name, '')} {value}".strip() if name in _FLAG_LISTS else value
            )
    return result
