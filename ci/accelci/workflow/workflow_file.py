"""Generate the workflow file from config, and update it without losing the user's steps."""

import difflib
import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path

from accelci import ci_providers, config, files, git, log
from accelci.ci_providers.interface import WorkflowProvider, WorkflowSpec, quoted
from accelci.errors import CheckFailed
from accelci.workflow import matrix, stages

_HEADER = "# `accelci init --update` rewrites this file, and keeps what is between >>> and <<<. "
_STAMP = re.compile(r"^# `accelci init --update` .* Checksum: (\w+)\n", re.M)
_OWN_STEPS = re.compile(r"^( *# >>> (Your steps .*)\n)((?s:.*?))( *# <<<\n)", re.M)
_BRANCH = re.compile(r'^(?: +branches|trigger): \[("(?:[^"\\]|\\["\\])*")', re.M)


def path_of(project: config.Project, provider: WorkflowProvider) -> Path:
    return (git.top(project.root) or project.root) / provider.workflow_path


def providers_in_use(project: config.Project) -> list[WorkflowProvider]:
    """List the providers whose workflow exists and runs accelci's matrix."""
    paths = {each: path_of(project, each) for each in ci_providers.WITH_WORKFLOWS.values()}
    return [each for each, path in paths.items() if path.is_file() and "ci_matrix" in _read(path)]


def _spec(project: config.Project, old: str) -> WorkflowSpec:
    settings = project.settings
    folder = project.root.relative_to(git.top(project.root) or project.root)
    with_options = (runner for runner in settings.runners if runner.container_options)
    containers = ((matrix.container_of(r, settings), r.container_options) for r in with_options)
    # Prefer the old file's branch: a clone in CI, or of a fork, may not know the default one.
    named = _BRANCH.search(old)
    return WorkflowSpec(
        branch=json.loads(named[1]) if named else git.main_branch(project.root),
        folder=str(folder),
        artifacts=str(folder / settings.artifacts),
        schedule=settings.workflow.schedule,
        hardware_label=settings.workflow.hardware_label,
        containers=list(dict.fromkeys(containers)),
        stages=stages.of_workflow(settings),
        changes=stages.changes_stage(settings),
    )


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _with_own_steps(text: str, steps: Mapping[str, str]) -> str:
    return _OWN_STEPS.sub(lambda block: block[1] + steps.get(block[2], "") + block[4], text)


def _own_steps(text: str) -> dict[str, str]:
    return {block[2]: block[3] for block in _OWN_STEPS.finditer(text)}


def generate(project: config.Project, provider: WorkflowProvider, old: str = "") -> str:
    """Return the workflow, with the user's own steps from its old text."""
    spec, steps = _spec(project, old), _own_steps(old)
    body = provider.workflow(spec)
    # A runner's new stage starts with the user's steps from the shared stage that it leaves.
    for stage in spec.stages:
        is_last = stage.is_hardware and project.settings.workflow.hardware_last
        shared = stages.HARDWARE if is_last else stages.TEST
        for place in _own_steps(body):
            if f" {stage.name} " in place:
                steps.setdefault(place, steps.get(place.replace(stage.name, shared), ""))
    return f"{_HEADER}Checksum: {_checksum(body)}\n{_with_own_steps(body, steps)}"


def _read(path: Path) -> str:
    """Read the file without trailing whitespace, which editors add or strip."""
    return re.sub(r"[ \t]+$", "", files.read_text(path).rstrip(), flags=re.M) + "\n"


def _is_as_generated(project: config.Project, provider: WorkflowProvider, text: str) -> bool:
    if stamp := _STAMP.search(text):
        return stamp[1] == _checksum(_with_own_steps(text.replace(stamp[0], ""), {}))
    spec = _spec(project, text)
    for name in ("artifacts", "folder", "branch"):  # Release 0.1.0 wrote no checksum.
        text = text.replace(quoted(getattr(spec, name)), f"@{name}@")
    return _checksum(text) == provider.first_template_digest


def is_out_of_date(project: config.Project, provider: WorkflowProvider) -> bool:
    """Tell whether accelci generated the file, and would generate a different one today."""
    if not (path := path_of(project, provider)).is_file():
        return False
    if stamp := _STAMP.search(old := _read(path)):
        return stamp[1] != _checksum(provider.workflow(_spec(project, old)))
    return _is_as_generated(project, provider, old)


def update(project: config.Project, provider: WorkflowProvider, force: bool) -> None:
    path = path_of(project, provider)
    name, old = files.shown(path), _read(path) if path.exists() else ""
    if (new := generate(project, provider, old)) == old:
        log.info(f"{name} is up to date.")
        return
    if old:
        lines = (old.splitlines(), new.splitlines())
        log.info("\n".join(difflib.unified_diff(*lines, name, f"{name} (new)", lineterm="")))
    if old and not force and not _is_as_generated(project, provider, old):
        raise CheckFailed(
            f"{name} has edits of your own, so it was left alone. Move your steps between its "
            "`# >>>` and `# <<<` lines, which are kept, or add --force to apply all of the above."
        )
    kept = _own_steps(new)
    for place, steps in _own_steps(old).items():
        if steps.strip() and place not in kept and not force:
            raise CheckFailed(
                f'{name} was left alone, since config no longer has the place "{place}" '
                "Move your steps from there, or add --force to drop them."
            )
    files.write_text(path, new)
    log.info(f"Wrote {name}.")
