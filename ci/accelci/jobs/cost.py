"""Show the cost figures of records, and what has changed between two of them."""

import dataclasses
import enum
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from accelci import log, markdown
from accelci.config.cost import Cost
from accelci.cost import comparison, json_output, layout, pages, profiles
from accelci.cost.comparison import Comparison
from accelci.errors import CheckFailed, Unavailable, UsageError
from accelci.records import storage
from accelci.records.attempts import newest_attempts
from accelci.records.model import Record, RunStatus
from accelci_pytest.protocol import Function

JSON_VERSION = 1
MAX_ALARMS = 5
_JSON_NOTE = "These are estimates for each device, not measurements. Each job lists its sources."
_CANNOT_JUDGE = "so max-increase cannot be judged"


class OutputFormat(enum.Enum):
    TEXT = enum.auto()
    MARKDOWN = enum.auto()
    JSON = enum.auto()


def _profiles(path: Path, records: Sequence[Record]) -> list[profiles.Profile]:
    if not (found := profiles.of_records(records)):
        raise UsageError(f"{path} has no cost figures: {profiles.why_none(records)}")
    return found


def _print(output: OutputFormat, laid_out: Sequence[layout.Page], data: Sequence[Any]) -> None:
    if output is OutputFormat.JSON:
        whole = {"version": JSON_VERSION, "note": _JSON_NOTE, "jobs": data}
        print(json.dumps(whole, indent=1))
    else:
        render = layout.as_text if output is OutputFormat.TEXT else layout.as_markdown
        log.result("\n\n".join(map(render, laid_out)))


def show(path: Path, output: OutputFormat) -> None:
    found = _profiles(path, storage.read_all(path))
    _print(output, list(map(pages.of_profile, found)), list(map(json_output.of_profile, found)))


def compare(base: Path, head: Path, limits: Cost, output: OutputFormat) -> None:
    old_records, new_records = storage.read_all(base), storage.read_all(head)
    bases, heads = _profiles(base, old_records), _profiles(head, new_records)
    pairs = (
        [(bases[0], heads[0])] if len(bases) == len(heads) == 1 else profiles.paired(bases, heads)
    )
    comparisons = []
    for old, new in pairs:
        if old and (reason := profiles.why_not_comparable(old, new)):
            raise UsageError(
                f"{new.title} cannot be compared: {reason}. Run both with libtpu, or both with "
                "--no-libtpu."
            )
        if old:
            comparisons.append(comparison.compare(old, new, limits))
        else:
            log.warning(f"{base} has no job like {new.title}, so that one is not compared.")
    if not comparisons:
        raise UsageError(f"{base} and {head} have no job in common. Give one run of each.")
    laid_out = [pages.of_comparison(each, limits) for each in comparisons]
    _print(output, laid_out, [json_output.of_comparison(each, limits) for each in comparisons])
    if alarms := _alarms(comparisons, limits):
        raise CheckFailed("\n".join(alarms))
    if limits.max_increase is None:
        return
    gaps = [*_without_figures(new_records), *filter(None, map(_why_not_judged, comparisons))]
    gaps += [
        _missing_figures("base", function)
        for each in comparisons
        for function in each.lacking_in_base
    ]
    if len(comparisons) < len(heads):
        gaps.append(f"Not every job has a base, {_CANNOT_JUDGE}.")
    if lost := [old for old in bases if all(old is not each.base for each in comparisons)]:
        gaps.append(f"The head has no job like {lost[0].title}, {_CANNOT_JUDGE}.")
    if gaps:
        raise Unavailable(gaps[0])


def _without_figures(records: Sequence[Record]) -> list[str]:
    return [
        f"{record.title} has no cost figures, {_CANNOT_JUDGE}: {profiles.why_none([record])}"
        for record in newest_attempts(records)
        if record.simulated and record.cost is None and not record.cluster
    ]


def _why_not_judged(compared: Comparison) -> str | None:
    """Return why max-increase cannot be judged, or None if every program was compared."""
    for side, profile in (("base", compared.base), ("head", compared.head)):
        if profile.shortfall:
            return f"The {side} {profile.shortfall}, {_CANNOT_JUDGE}."
    if compared.lacking_in_head:
        return _missing_figures("head", compared.lacking_in_head[0])
    is_shared = compared.unchanged or compared.changes or compared.partly_compared
    if compared.base.usage and not is_shared:
        return f"The two runs have no program in common, {_CANNOT_JUDGE}."
    return None


def _missing_figures(side: str, function: Function) -> str:
    return (
        f"The {side} lacks some figures of {function.name}, {_CANNOT_JUDGE}. Its remarks say why. "
        "A test with the no_compile_check marker is left out of the figures."
    )


def _alarms(comparisons: Sequence[Comparison], limits: Cost) -> list[str]:
    rises = [c for each in comparisons for c in each.changes if c.is_alarm(limits)]
    if not rises:
        return []
    heading = f"{len(rises)} of the estimates rose by more than {limits.max_increase:g}%."
    return [heading, *map(pages.alarm_line, rises[:MAX_ALARMS])]


def against_base(records: Sequence[Record], base: Path, limits: Cost) -> tuple[str, list[str]]:
    """Return a pull request's summary of its change in cost, and what fails its limit."""
    # A flavor with allow-failure may be red, and any other red job fails the workflow anyway.
    passed = [record for record in records if record.status is RunStatus.PASSED]
    gaps = _without_figures(passed) if limits.max_increase is not None else []
    if not (heads := profiles.of_records(records)):
        return "", gaps
    try:
        bases = profiles.of_records(
            storage.read_all(base, may_be_empty=True) if base.exists() else []
        )
    except UsageError as error:  # An unreadable base must not fail the pull request.
        log.warning(str(error))
        bases = []
    parts, blamed = ["## Cost against the default branch"], []
    for old, new in profiles.paired([each for each in bases if not each.shortfall], heads):
        if old is None:
            missing = (
                f"{new.title}: the default branch has no record of such a job to compare with."
            )
            parts.append(markdown.text(missing))
            continue
        if reason := profiles.why_not_comparable(old, new):
            parts.append(markdown.text(f"{new.title} is not compared: {reason}."))
            continue
        found = comparison.compare(old, new, limits)
        # A change of toolchain, such as another JAX, is not the pull request's fault.
        is_judged = not found.toolchain_changes
        if is_judged:
            blamed.append(found)
        if is_judged and limits.max_increase is not None and not new.shortfall:
            gaps += filter(None, [_why_not_judged(found)])
        shown = limits if is_judged else dataclasses.replace(limits, max_increase=None)
        parts.append(layout.as_markdown(pages.of_comparison(found, shown)))
        parts.append(f"The base is commit {markdown.text((old.records[0].commit or '?')[:12])}.")
        if not is_judged and limits.max_increase is not None:
            parts.append(
                "max-increase is not applied, since the two runs differ in more than code."
            )
    return "\n\n".join(parts), _alarms(blamed, limits) + gaps


def add_to_base(records: Sequence[Record], base: Path) -> None:
    """Keep each job's figures for later pull requests. Jobs of other events keep their old ones."""
    for profile in (each for each in profiles.of_records(records) if not each.shortfall):
        folder = base / profile.identity
        shutil.rmtree(folder, ignore_errors=True)  # The number of shards may have changed.
        for number, record in enumerate(profile.records):
            # Drop the job's name, or an old run's second attempt would hide a later run's first.
            slim = dataclasses.replace(record, phases=[], lock=None, job=None)
            storage.write(slim, folder / str(number))
