"""Gather the workers' reports on the cost of programs into the record's tables."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from accelci.records.cost import CostResult, TinyOperations
from accelci_pytest.protocol import (
    Event,
    Figures,
    Function,
    ProgramMeasured,
    ProgramsUsed,
    installed_files,
)

T = TypeVar("T")
_TINY_BYTES, _TINY_FLOPS = 2**20, 10**8


def gather(events: Sequence[Event], root: Path, finished: Mapping[str, Figures]) -> CostResult:
    """Build the tables, sorted so that the order of the tests does not matter.

    `finished` has the figures that the backlog has completed, by backlog key.
    """
    measured = {
        event.key: (_portable(event.function, root), _completed(event, finished))
        for event in events
        if isinstance(event, ProgramMeasured)
    }
    used = _compilations(events, measured)
    listed = sorted({each for counts in used.values() for each in counts if not _is_tiny(*each)})
    functions = _positions(sorted({function for function, _ in listed}))
    figures = _positions(sorted({each for _, each in listed}))
    pairs = [(functions[function], figures[each]) for function, each in listed]
    result, programs = CostResult(list(functions), list(figures), pairs), _positions(listed)
    for user, compiled in sorted(used.items()):
        if counts := sorted((programs[p], count) for p, count in compiled.items() if p in programs):
            result.uses[user] = [program for program, _ in counts]
        if repeats := [(program, count) for program, count in counts if count > 1]:
            result.repeats[user] = repeats
        if tiny := [program for program in compiled.elements() if program not in programs]:
            result.tiny[user] = TinyOperations().plus([each for _, each in tiny])
    return result


def _compilations(events: Sequence[Event], measured: Mapping[str, T]) -> dict[str, Counter[T]]:
    used: dict[str, Counter[T]] = {}
    for event in (event for event in events if isinstance(event, ProgramsUsed)):
        # Two keys may lead to one program, if one worker found its figures in the cache.
        now = Counter(measured[key] for key in Counter(event.compilations).elements())
        # A test's last run counts. A fixture or a module runs in each worker and in each phase.
        used[event.user] = now if event.is_test else now | used.get(event.user, Counter())
    return used


def _completed(event: ProgramMeasured, finished: Mapping[str, Figures]) -> Figures:
    given = event.figures
    whole = finished.get(event.backlog_key, given)
    if "hbm" in whole.unknown:  # If the compile failed, the worker's own figures say more.
        return given._replace(remarks=whole.remarks)
    return whole._replace(hbm_limit=given.hbm_limit, shapes=given.shapes, kernels=given.kernels)


def _is_tiny(function: Function, figures: Figures) -> bool:
    is_small = figures.hbm + figures.temporaries < _TINY_BYTES and figures.flops < _TINY_FLOPS
    return function.is_plain_operation and is_small and not (figures.unknown or figures.kernels)


def _positions(items: Iterable[T]) -> dict[T, int]:
    return {item: position for position, item in enumerate(items)}


@functools.lru_cache(maxsize=4096)
def _portable(function: Function, root: Path) -> Function:
    """Name a file so that it is the same in another checkout and in another venv."""
    file = installed_files.without_folder(function.file)
    if file.startswith(os.sep):
        file = os.path.relpath(file, root)
    return function._replace(file=file)
