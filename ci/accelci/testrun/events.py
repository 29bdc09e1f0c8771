"""Turning the plugin's events into a phase's record."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelci import log, redact
from accelci.record import Backend, Phase, Test

# A test has a report for each stage and subtest. The worst one stands.
_SEVERITY = ("unfinished", "passed", "xpassed", "skipped", "xfailed", "error", "failed")
_LOST = "Some results were lost on their way. Is {} full? Free space, or set TMPDIR."


def read(folder: Path) -> Iterator[dict[str, Any]]:
    path = folder / "events.jsonl"
    if path.exists():
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                try:
                    yield json.loads(line)
                except ValueError:
                    if line.endswith("\n"):  # A killed process leaves half a line only at the end.
                        yield {"event": "unusable", "message": _LOST.format(folder.parent)}


def apply(folder: Path, phase: Phase, started: float, root: Path) -> list[dict[str, Any]]:
    """Fill in the phase, and return the events that concern the whole run."""
    tests: dict[str, Test] = {}
    others = []
    for event in read(folder):
        kind = event.pop("event")
        if kind == "report":
            test = tests.get(event["id"])
            if test is None:
                start = round(event["start"] - started, 3)
                test = Test(event["id"], start=start, worker=event["worker"], lane=event["lane"])
                tests[test.id] = test
                (phase.collection_errors if event.get("collecting") else phase.tests).append(test)
            _add_report(test, event, root)
        elif kind == "collected":
            phase.collected = max(phase.collected, event["count"])
        elif kind == "split":
            phase.split, phase.tests_in_all_shards = event["fingerprint"], event["total"]
        elif kind == "backend":
            phase.backend = Backend(**event)
        elif kind == "problem":
            phase.problems.append(redact.everything(event["message"]))
        else:
            others.append({"event": kind, **event})
    return others


def _add_report(test: Test, report: dict[str, Any], root: Path) -> None:
    test.seconds = round(test.seconds + report["seconds"], 4)
    test.setup_seconds += round(report.get("setup", 0), 4)
    outcome = report["outcome"]
    if outcome in _SEVERITY and _SEVERITY.index(outcome) > _SEVERITY.index(test.outcome):
        test.outcome = outcome
        if "message" in report:
            test.message = redact.urls(log.without_colour(report["message"]).replace("\0", "\\0"))
            test.file, test.line = os.path.relpath(report["file"], root), report["line"]
