"""This module stores JAX's compilation cache so that workers can share it and kills do no harm."""

import contextlib
import os
import zlib
from pathlib import Path


class ExecutableStore:
    """JAX's own store writes in place, so a reader may see half an entry, and a kill leaves one."""

    def __init__(self, folder: str) -> None:
        self._path = Path(folder)

    def get(self, key: str) -> bytes | None:
        try:
            data = (self._path / key).read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path / key)  # The least recently used are pruned.
        return data[4:] if data[4:] and data[:4] == _checksum(data[4:]) else None

    def put(self, key: str, value: bytes) -> None:
        scratch = self._path / f"{os.urandom(8).hex()}.part"
        with contextlib.suppress(OSError):  # A full or read-only cache only costs time.
            try:
                self._path.mkdir(parents=True, exist_ok=True)
                scratch.write_bytes(_checksum(value) + value)
                scratch.replace(self._path / key)
            finally:
                scratch.unlink(missing_ok=True)


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")


def enable(folder: str) -> None:
    import jax

    # We use config, since a variable would make a test's subprocess use JAX's own store here.
    with contextlib.suppress(ImportError, AttributeError):
        from accelci_pytest.simulation.jax_internals import cache

        if jax.config.jax_compilation_cache_dir is None:
            cache.use_store(folder, ExecutableStore(folder))
            jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
            jax.config.update("jax_compilation_cache_dir", folder)
