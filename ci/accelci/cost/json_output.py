"""Convert cost figures and their changes to the data that `--json` prints."""

from typing import Any

from accelci.config.cost import Cost
from accelci.cost.comparison import Comparison
from accelci.cost.profiles import Profile, UsedProgram
from accelci_pytest.protocol import Function


def _program_json(program: UsedProgram, profile: Profile) -> dict[str, Any]:
    """Convert a program. A figure is null if the level lacks it, or could not find it."""
    figures = program.figures._asdict()
    del figures["shapes"], figures["unknown"], figures["remarks"]
    figures["collectives"] = {k: {"count": n, "bytes": b} for k, n, b in figures["collectives"]}
    figures["kernels"] = [kernel._asdict() for kernel in figures["kernels"]]
    known = {"hbm_limit", *profile.sources}.difference(program.figures.unknown)
    return {
        **_function_json(program.function),
        **{name: value if name in known else None for name, value in figures.items()},
        "remarks": program.figures.remarks,
        "tests": program.users,
    }


def _function_json(function: Function) -> dict[str, Any]:
    return {"function": function.name, "file": function.file, "line": function.line}


def _job_json(profile: Profile) -> dict[str, Any]:
    return {"job": profile.title, "level": profile.level, "sources": profile.sources}


def of_profile(profile: Profile) -> dict[str, Any]:
    programs = profile.programs()
    most: dict[Function, int] = {}
    for usage in profile.usage.values():
        for function, counts in usage.items():
            most[function] = max(most.get(function, 0), counts.total())
    return {
        **_job_json(profile),
        "toolchain": profile.toolchain,
        "incomplete": profile.shortfall,
        "programs": [
            _program_json(p, profile) | {"compilations": most[p.function]} for p in programs
        ],
        "near_hbm_limit": [_program_json(p, profile) for p in programs if p.is_near_the_limit],
        "tiny_operations": {user: sums._asdict() for user, sums in profile.tiny.items()},
    }


def of_comparison(comparison: Comparison, limits: Cost) -> dict[str, Any]:
    head = comparison.head
    changes = [
        {
            **_function_json(change.function),
            "figure": change.metric.name,
            "unit": change.metric.unit,
            "source": head.sources[change.metric.field],
            "base": change.base,
            "head": change.head,
            "percent": change.percent,
            "too_much": change.is_alarm(limits),
            "tests": change.users,
        }
        for change in comparison.changes
    ]
    return {
        **_job_json(head),
        "toolchain_changes": comparison.toolchain_changes,
        "incomplete": {"base": comparison.base.shortfall, "head": head.shortfall},
        "unchanged": comparison.unchanged,
        "changes": changes,
        "new": [_program_json(each, head) for each in comparison.new],
        "removed": [_program_json(each, head) for each in comparison.removed],
        "partly_compared": [_program_json(each, head) for each in comparison.partly_compared],
    }
