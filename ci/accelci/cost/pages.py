"""Build the notes and tables that show cost figures, or their changes."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace

from accelci.config.cost import Cost
from accelci.cost import metrics
from accelci.cost.comparison import TINY, Change, Comparison
from accelci.cost.layout import MAX_ENTRIES, FigureTable, FunctionRows, Page
from accelci.cost.profiles import NEAR_THE_LIMIT, Profile, UsedProgram
from accelci_pytest.protocol import Figures, Function, KernelFigures, LevelName

_DISCLAIMERS = {
    LevelName.COMPILER: "These are the TPU compiler's estimates for each device, not measurements.",
    LevelName.LOWERING: (
        "These are estimates for each device, made without libtpu, and not measurements. HBM is "
        "the program's arguments and results, less what is donated. Temporaries are the CPU "
        "compiler's, and say nothing of whether a program fits. FLOPs and bytes moved come from "
        "its operations, and collectives from jaxlib's partitioner."
    ),
}
_COLUMNS = (metrics.TEMPORARIES, metrics.FLOPS, metrics.BYTES_MOVED, metrics.TIME)
_BAR_WIDTH, _CHART_ROWS = 20, 8


def _place(function: Function) -> str:
    return f"{function.file}:{function.line}" if function.file else ""


def _entry(function: Function, users: Sequence[str], *rows: Sequence[str]) -> FunctionRows:
    return FunctionRows(function.name, _place(function), users, rows)


def _programs(title: str, programs: Sequence[UsedProgram], profile: Profile) -> FigureTable:
    shown = [metric for metric in _COLUMNS if metric.field in profile.sources]
    columns = ("HBM", "of limit", *(metric.name for metric in shown), "collectives and remarks")
    entries = [_entry(p.function, p.users, _row(p.figures, shown)) for p in programs]
    return FigureTable(title, columns, entries, ends_in_prose=True)


def _row(figures: Figures, shown: Sequence[metrics.Metric]) -> tuple[str, ...]:
    def cell(metric: metrics.Metric) -> str:
        is_known = metric.field not in figures.unknown
        return metric.show(getattr(figures, metric.field)) if is_known else "unknown"

    size = metrics.COLLECTIVES.show
    collectives = ", ".join(f"{n} {kind} ({size(total)})" for kind, n, total in figures.collectives)
    return (
        cell(metrics.HBM),
        "" if "hbm" in figures.unknown else f"{figures.hbm / max(figures.hbm_limit, 1):.0%}",
        *map(cell, shown),
        "; ".join(filter(None, [collectives, *figures.remarks])),
    )


def _kernels(programs: Sequence[UsedProgram]) -> FigureTable:
    """Build the table of kernels, with the one nearest to its VMEM limit first."""

    def share(kernel: KernelFigures) -> float:
        return kernel.vmem / max(kernel.vmem_limit, 1)

    def row(kernel: KernelFigures) -> tuple[str, ...]:
        sizes = map(metrics.VMEM.show, (kernel.vmem, kernel.vmem_limit))
        return kernel.name, *sizes, f"{share(kernel):.0%}"

    having = [program for program in programs if program.figures.kernels]
    having.sort(key=lambda program: -max(map(share, program.figures.kernels)))
    entries = [_entry(p.function, p.users, *map(row, p.figures.kernels)) for p in having]
    columns = ("kernel", "VMEM", "limit", "of limit")
    return FigureTable("Kernels, without their spills", columns, entries)


def _tiny(profile: Profile) -> FigureTable:
    entries = []
    for user, sums in sorted(profile.tiny.items(), key=lambda pair: -pair[1].operations):
        cells = (metric.show(value) for metric, value in metrics.values_of_tiny(sums).items())
        entries.append(_entry(TINY, [user], (str(sums.operations), *cells)))
    columns = ("operations", "FLOPs", "bytes moved", "collectives")
    return FigureTable("Summed for each test", columns, entries)


def _recompiled(profile: Profile) -> list[tuple[int, Function, str]]:
    """List the functions that one test compiled several times to the same figures."""
    found = [
        (counts.total(), function, user)
        for user, usage in profile.usage.items()
        for function, counts in usage.items()
        # Two eager operations of one line, such as those of `jnp.eye`, may have equal figures.
        if counts.total() > len(counts) * (2 if function.operation else 1)
    ]
    return sorted(found, key=lambda each: -each[0])


def of_profile(profile: Profile) -> Page:
    programs = profile.programs()
    near = [program for program in programs if program.is_near_the_limit]
    has_time = metrics.TIME.field in profile.sources
    again = [_entry(function, [user], [str(n)]) for n, function, user in _recompiled(profile)]
    # Few FLOPs do not make a program cheap, so those with the most memory are shown too.
    largest = heapq.nlargest(MAX_ENTRIES, programs, key=_memory) if not has_time else []
    largest = [program for program in largest if program not in programs[:MAX_ENTRIES]]
    tables = [
        _programs("Near the HBM limit", near, profile),
        _programs(f"Most expensive, by {'time' if has_time else 'FLOPs'}", programs, profile),
        _programs("Other programs with high memory use", largest, profile),
        _kernels(programs),
        FigureTable("Recompiled", ("compilations",), again),
        _tiny(profile),
    ]
    notes = [_DISCLAIMERS[profile.level], *_notes_on_profile(profile, programs)]
    return Page(f"Cost of {profile.title} ({profile.level} level)", notes, tables)


def _memory(program: UsedProgram) -> int:
    return program.figures.hbm + program.figures.temporaries


def _notes_on_profile(profile: Profile, programs: Sequence[UsedProgram]) -> Iterator[str]:
    beside = ", beside their tiny eager operations" if profile.tiny else ""
    yield f"The tests used {_programs_text(len(programs))}{beside}."
    if lacking := sum(bool(program.figures.unknown) for program in programs):
        yield f"Some figures of {_programs_text(lacking)} are unknown."
    elif programs and not any(program.is_near_the_limit for program in programs):
        what = " for its arguments and results" if profile.level is LevelName.LOWERING else ""
        yield f"None needs more than {NEAR_THE_LIMIT:.0%} of a device's HBM{what}."
    if profile.shortfall:
        yield f"The run {profile.shortfall}, so programs may be missing."


def _programs_text(count: int) -> str:
    return f"{count} program{'' if count == 1 else 's'}"


def _percent(change: Change) -> str:
    if change.percent is None:
        return "new"
    return f"{change.percent:+.0f}%" if abs(change.percent) >= 10 else f"{change.percent:+.2g}%"


def alarm_line(change: Change) -> str:
    show, function = change.metric.show, change.function
    place = f" ({_place(function)})" if function.file else ""
    return (
        f"{function.name}{place}: {change.metric.name} rose from "
        f"{show(change.base)} to {show(change.head)} in {change.users[0]}"
    )


def of_comparison(comparison: Comparison, limits: Cost) -> Page:
    head = comparison.head
    rows: dict[tuple[Function, tuple[str, ...]], list[tuple[str, ...]]] = {}
    for change in comparison.changes:
        metric, alarm = change.metric, "too much" if change.is_alarm(limits) else ""
        sides = metric.show(change.base), metric.show(change.head)
        row = (metric.name, head.sources[metric.field], *sides, _percent(change), alarm)
        rows.setdefault((change.function, tuple(change.users)), []).append(row)
    entries = [_entry(function, users, *each) for (function, users), each in rows.items()]
    columns = ("figure", "source", "base", "head", "change", "")
    tables = [
        FigureTable("Changed, largest first", columns, entries),
        _programs("New programs", comparison.new, head),
        replace(_kernels(comparison.new), title="Kernels of the new programs"),
        _programs("Removed programs", comparison.removed, head),
    ]
    has_news = any(table.entries for table in tables)
    notes = [_DISCLAIMERS[head.level], *_notes(comparison, has_news)]
    tables.append(_programs("Compared only in part", comparison.partly_compared, head))
    notable = (
        c
        for c in comparison.changes
        if c.metric != metrics.DONATED and abs(c.in_floors(limits)) >= 1
    )
    chart = _chart(heapq.nlargest(_CHART_ROWS, notable, key=_bar_length))
    return Page(f"Change in cost of {head.title} ({head.level} level)", notes, tables, chart)


def _notes(comparison: Comparison, has_news: bool) -> Iterator[str]:
    if not has_news:
        yield f"No change in {_programs_text(comparison.unchanged)}."
    if differing := comparison.toolchain_changes:
        listed = ", ".join(f"{name} ({old} to {new})" for name, (old, new) in differing.items())
        cause = " That is the likely cause." if has_news else ""
        yield f"The runs differ in {listed}.{cause}"
    for side, profile in (("base", comparison.base), ("head", comparison.head)):
        if profile.shortfall:
            yield f"The {side} {profile.shortfall}, so it may lack programs."


def _bar_length(change: Change) -> float:
    """Return the length of a change's bar, which is full at 100% or more."""
    return _BAR_WIDTH * (1 if change.percent is None else min(abs(change.percent) / 100, 1))


def _chart(changes: Sequence[Change]) -> str:
    labels = [f"{change.function.name[:32]}: {change.metric.name}" for change in changes]
    lines = []
    for label, change in zip(labels, changes, strict=True):
        bar = ("█" if change.head > change.base else "░") * max(round(_bar_length(change)), 1)
        lines.append(f"{label:<{max(map(len, labels))}}  {bar:<{_BAR_WIDTH}} {_percent(change)}")
    return "\n".join(lines)
