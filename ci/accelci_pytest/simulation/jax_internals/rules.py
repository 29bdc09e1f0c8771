"""Find the lowering rule that JAX would use if accelci did not override it."""

from typing import Any

from jax._src.interpreters import mlir


def own_rule(primitive: Any, platform: str) -> Any:
    entry = mlir._platform_specific_lowerings[platform].get(primitive) or mlir._lowerings[primitive]
    return getattr(entry, "rule", entry)  # In JAX 0.6, the entry is the rule itself.
