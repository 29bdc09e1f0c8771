"""Make JAX's persistent compilation cache use accelci's store."""

from typing import Any

from jax._src import compilation_cache


def use_store(folder: str, store: object) -> None:
    # Setting `compilation_cache._cache` would fail JAX's test cases, which check it for changes.
    own, is_enabled = compilation_cache._get_cache, compilation_cache._is_cache_enabled

    def get_cache(backend: Any) -> object:
        configured = compilation_cache.config.compilation_cache_dir.value
        is_ours = compilation_cache._cache is None and configured == folder
        return store if is_ours and is_enabled() else own(backend)

    compilation_cache._get_cache = get_cache
