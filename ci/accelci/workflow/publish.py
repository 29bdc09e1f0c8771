"""Report a finished run to the CI provider, in annotations and the step summary."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from accelci import ci_providers, config, files, git, log, markdown
from accelci.ci_providers.interface import Annotation
from accelci.config.cluster_providers import CLUSTER_PROVIDERS
from accelci.records.model import (
    REPRO_NAME,
    ClusterResult,
    Record,
    RunStatus,
    describe_counts,
    describe_unchanged,
)

MAX_ANNOTATIONS = 10  # GitHub shows no more for a step.
MAX_SUMMARY_FAILURES = 50
MAX_SUMMARY_SKIP_REASONS = 5


def repro_line(project: config.Project, record: Record, artifacts: Path) -> str:
    if record.cluster:
        configured = project.settings.clusters[record.name.removeprefix("nodes-")]
        if record.cluster.provider != configured.provider or record.simulated:
            # Without the flag, the line would start machines.
            return shlex.join(["nox", "-s", record.name, "--", "--local"])
    if record.build or record.cluster:
        return shlex.join(["nox", "-s", record.name])
    name = project.settings.artifact_name
    for provider in ci_providers.WITH_WORKFLOWS.values():
        if name and (run := os.environ.get(provider.run_variable)):
            folder = f"{project.settings.artifacts}/{name}-{run}"
            fetch = provider.download_command(run, name, folder)
            return f"{shlex.join(fetch)} && {shlex.join(['accelci', 'repro', folder])}"
    return shlex.join(["accelci", "repro", files.shown(artifacts)])


def _nodes(run: ClusterResult) -> str:
    where = run.provider if CLUSTER_PROVIDERS[run.provider].is_remote else "all on this machine"
    noun = "node" if len(run.hosts) == 1 else "nodes"
    return f"{len(run.hosts)} {noun} ({where})"


def _steps(run: ClusterResult) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    rows = [(s.name, s.on, str(s.status), f"{s.seconds:.1f} s", s.cause or "") for s in run.steps]
    return ("Step", "On", "Result", "Time", "Cause"), list(rows)


def show_steps(record: Record) -> None:
    assert record.cluster is not None
    if record.cluster.hosts:
        header, rows = _steps(record.cluster)
        log.info(f"\n{record.name}: {record.verdict} on {_nodes(record.cluster)}")
        log.table([header, *rows])
        if record.simulated:
            log.info(f"  {record.hardware_text}")


def publish(project: config.Project, record: Record, artifacts: Path) -> None:
    repro = repro_line(project, record, artifacts)
    if record.status is RunStatus.FAILED and record.name != REPRO_NAME:
        log.info(f"Reproduce with: {repro}")
    if provider := ci_providers.current():
        log.commands(*map(provider.annotate, _annotations(project, record)))
        add_summary(summary(record, repro), artifacts)


def _annotations(project: config.Project, record: Record) -> Iterator[Annotation]:
    level: Literal["warning", "error"] = "warning" if record.allowed_failure else "error"
    top = git.top(project.root) or project.root
    for test in record.failures[:MAX_ANNOTATIONS]:
        file = os.path.relpath(project.root / test.file, top) if test.file else None
        yield Annotation(level, test.id, test.message or str(test.outcome), file, test.line)
    for step in record.steps_with_warnings:
        yield Annotation("warning", step.name, step.cause or "")
    if record.error and not record.failures:
        yield Annotation(level, record.name, record.error)


def add_summary(text: str, artifacts: Path) -> None:
    files.write_text(artifacts / "summary.md", text)
    provider = ci_providers.current_or_default()
    log.commands(*provider.add_summary(artifacts / "summary.md"))


def summary(record: Record, repro: str) -> str:
    parts_off = record.simulation.parts_off if record.simulation else {}
    commit = f"{record.commit} (with changes)" if record.commit and record.dirty else record.commit
    has_utilisation = record.utilisation and not record.simulated
    facts = {
        "Hardware": record.hardware_text,
        "Level": record.simulation and record.simulation.without_libtpu,
        "Nodes": record.cluster and _nodes(record.cluster),
        "Cell": record.build and record.build.label,
        "CUDA": record.build and record.build.toolkit_version,
        "Tests": record.phases and describe_counts(record.counts),
        "Unchanged": describe_unchanged([record]),
        "Utilisation": f"{record.utilisation:.0%}" if has_utilisation else None,
        "TPU compile check": record.compile_check,
        **{name: f"OFF, {reason}" for name, reason in parts_off.items()},
        "Subprocesses": record.simulation and record.simulation.subprocess_note,
        "Python": record.python,
        **record.jax_packages,
        "libtpu build": record.libtpu_build,
        "Commit": commit,
    }
    parts = [
        f"### {markdown.text(f'{record.title}: {record.verdict}')}",
        markdown.table(("What", "Value"), [row for row in facts.items() if row[1]]),
    ]
    if record.cluster:
        parts.append(markdown.table(*_steps(record.cluster)))
    if record.error:
        parts.append(markdown.code(record.error[:4000]))
    if warnings := record.compile_check and record.compile_check.warnings[:MAX_SUMMARY_FAILURES]:
        parts.append(markdown.table(("Warning of the compile check",), [(w,) for w in warnings]))
    if skips := record.skip_reasons.most_common(MAX_SUMMARY_SKIP_REASONS):
        parts.append(markdown.table(("Reason for skipping", "Tests"), skips))
    if failures := record.failures[:MAX_SUMMARY_FAILURES]:
        rows = [
            (t.id, f"{t.file}:{t.line or 1}", f"{t.headline} {t.advice or ''}") for t in failures
        ]
        parts.append(markdown.table(("Failed test", "At", "Message"), rows))
    has_passed = record.status is RunStatus.PASSED
    if record.build or (not has_passed and (record.phases or record.cluster)):
        parts += ["Reproduce with:", markdown.code(repro)]
    return "\n\n".join(parts) + "\n"
