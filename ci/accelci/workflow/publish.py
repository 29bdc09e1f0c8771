"""Telling the CI provider about a finished run: annotations and the step summary."""

import os
import shlex
from pathlib import Path

from accelci import config, files, git, log
from accelci.records.model import ClusterResult, Record, RunStatus, describe_counts
from accelci.workflow import markdown

MAX_ANNOTATIONS = 10  # GitHub shows no more for a step.
MAX_SUMMARY_FAILURES = 50


def repro_line(project: config.Project, record: Record, artifacts: Path) -> str:
    if record.cluster and record.cluster.provider == "local":
        configured = project.settings.clusters[record.name.removeprefix("nodes-")]
        if configured.provider != "local":  # Without the flag, the line would start machines.
            return shlex.join(["nox", "-s", record.name, "--", "--local"])
    if record.build or record.cluster:
        return shlex.join(["nox", "-s", record.name])
    name, env = project.settings.artifact_name, os.environ
    run = env.get("GITHUB_RUN_ID") or env.get("BUILD_BUILDID")
    folder = f"{project.settings.artifacts}/{name}-{run}"
    if name and "GITHUB_RUN_ID" in env:
        fetch = ["gh", "run", "download", env["GITHUB_RUN_ID"], "--name", name, "--dir", folder]
    elif name and "BUILD_BUILDID" in env:
        fetch = [
            "az",
            "pipelines",
            "runs",
            "artifact",
            "download",
            "--run-id",
            env["BUILD_BUILDID"],
        ]
        fetch += ["--artifact-name", name, "--path", folder]
    else:
        return shlex.join(["accelci", "repro", files.shown(artifacts)])
    return f"{shlex.join(fetch)} && {shlex.join(['accelci', 'repro', folder])}"


def _nodes(run: ClusterResult) -> str:
    where = "all on this machine" if run.provider == "local" else run.provider
    return f"{len(run.hosts)} node{'s' * (len(run.hosts) != 1)} ({where})"


def _steps(run: ClusterResult) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    rows = [(s.name, s.on, str(s.status), f"{s.seconds:.1f} s", s.cause or "") for s in run.steps]
    return ("Step", "On", "Result", "Time", "Cause"), list(rows)


def show_steps(record: Record, artifacts: Path) -> None:
    assert record.cluster is not None
    if record.cluster.hosts:
        header, rows = _steps(record.cluster)
        log.info(f"\n{record.name}: {record.verdict} on {_nodes(record.cluster)}")
        log.table([header, *rows])
        log.info(f"Artifacts: {files.shown(artifacts)}")


def publish(project: config.Project, record: Record, artifacts: Path) -> None:
    repro = repro_line(project, record, artifacts)
    if record.status is RunStatus.FAILED:
        log.info(f"Reproduce with: {repro}")
    provider = log.ci_provider()
    if provider not in ("github", "azure"):
        return
    level = "warning" if record.allowed_failure else "error"
    top = git.top(project.root) or project.root
    for test in record.failures[:MAX_ANNOTATIONS]:
        file = os.path.relpath(project.root / test.file, top) if test.file else None
        log.annotate(level, test.id, test.message or test.outcome, file, test.line)
    for step in record.steps_with_warnings:
        log.annotate("warning", step.name, step.cause or "", None, None)
    if record.error and not record.failures:
        log.annotate(level, record.name, record.error, None, None)

    add_summary(summary(record, repro), artifacts)


def add_summary(text: str, artifacts: Path) -> None:
    files.write_text(artifacts / "summary.md", text)
    if log.ci_provider() == "azure":
        log.command("task.uploadsummary", {}, str(artifacts / "summary.md"))
    elif target := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(target).open("a", encoding="utf-8", errors="replace") as file_of_step:
            file_of_step.write(text + "\n")


def summary(record: Record, repro: str) -> str:
    facts = {
        "Hardware": record.hardware,
        "Nodes": record.cluster and _nodes(record.cluster),
        "Cell": record.build and record.build.label,
        "CUDA": record.build and record.build.toolkit_version,
        "Tests": record.phases and describe_counts(record.counts),
        "Utilisation": record.utilisation and f"{record.utilisation:.0%}",
        "TPU compile check": record.compile_check,
        "Python": record.python,
        **record.jax_packages,
        "libtpu build": record.libtpu_build,
        "Commit": record.commit and record.commit + " (with changes)" * bool(record.dirty),
    }
    parts = [
        f"### {markdown.text(f'{record.name}: {record.verdict}')}",
        markdown.table(("What", "Value"), [row for row in facts.items() if row[1]]),
    ]
    if record.cluster:
        parts.append(markdown.table(*_steps(record.cluster)))
    if record.error:
        parts.append(markdown.code(record.error[:4000]))
    if failures := record.failures[:MAX_SUMMARY_FAILURES]:
        rows = [(t.id, f"{t.file}:{t.line or 1}", t.headline) for t in failures]
        parts.append(markdown.table(("Failed test", "At", "Message"), rows))
    if (
        record.status is not RunStatus.PASSED and (record.phases or record.cluster)
    ) or record.build:
        parts += ["Reproduce with:", markdown.code(repro)]
    return "\n\n".join(parts) + "\n"
