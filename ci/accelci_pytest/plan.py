"""The plan that accelci hands to one phase, and the events that go back."""

import functools
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Plan:
    phase: str  # single or multi
    marker: str
    multi_device_tests: list[str]  # Globs of the ids of tests that count as marked.
    shard: tuple[int, int] | None
    only: list[str] | None  # Just these tests, in this order.
    lanes: list[dict[str, str]]  # One environment for each worker.
    backend: str
    devices: int | None  # How many each worker must see, where that is known.
    simulated: str | None
    test_timeout: float
    origins: dict[str, str]  # Module name to the folder that it must be imported from.
    in_process: bool  # No xdist workers, as for --pdb.
    compile_check: bool
    exempt: list[str]  # Globs of the ids of tests that the compile check leaves alone.
    libtpu: str | None
    compiler: str  # Names the exact libtpu and jaxlib, for cache keys.
    compile_cache: str
    xla_cache: str | None
    tpu_types: dict[str, Any]
    folder: str

    @classmethod
    def read(cls, path: str) -> "Plan":
        return cls(**json.loads(Path(path).read_text(encoding="utf-8")))

    def emit(self, event: str, **details: Any) -> None:
        """One appended line, so that what happened survives any process being killed."""
        os.write(self._events, json.dumps({"event": event, **details}).encode() + b"\n")

    @functools.cached_property
    def _events(self) -> int:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        return os.open(Path(self.folder, "events.jsonl"), flags, 0o600)

    def stack_file(self, worker: str) -> Path:
        return Path(self.folder, f"stack-{worker}.txt")
