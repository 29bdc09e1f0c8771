"""Keep JAX's compilation cache in a store of ours.

JAX's own store writes in place, so a reader may see half an entry, and a kill leaves one.
"""

import contextlib

from accelci_pytest.store import SharedStore


def enable(folder: str) -> None:
    import jax

    # Not an environment variable: a test's subprocess would use JAX's own store in this folder.
    with contextlib.suppress(ImportError, AttributeError):
        from accelci_pytest.simulation.jax_internals import cache

        if jax.config.jax_compilation_cache_dir is None:
            cache.use_store(folder, SharedStore(folder))
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            jax.config.update("jax_compilation_cache_dir", folder)
