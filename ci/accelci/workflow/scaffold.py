"""This module writes the files that a project needs for `init`, but only where none exists."""

import json
import re
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from accelci import config, files, git, log, redact
from accelci.ci_providers.interface import WorkflowProvider
from accelci.errors import UsageError

_TEST_NAMES = ("test", "tests", "testing", "dev")

_NOXFILE = """\
# /// script
# dependencies = ["nox", {source}]
# ///
from accelci import sessions

sessions.register()
"""
_TASKS = """\
# Invoke must be able to import accelci: pip install {source}
from accelci.tasks import namespace  # noqa: F401
"""
_CONFIG = """\
# `accelci doctor` lists every setting, with its value.
accelerators = ["tpu", "cpu"]
{needs}
[matrix]
flavors = ["pypi_latest", "nightly"]

[[runners]]
simulate = "v5e-8"
runs-on = "ubuntu-latest"

# [[runners]]
# tpu = "v5e-8"
# runs-on = "your-tpu-runner"
"""


def _quoted(text: str) -> str:
    """Quote text so that it is a string in TOML and in YAML."""
    return json.dumps(text, ensure_ascii=False)


def own_source() -> str:
    """Find where this copy of accelci came from.

    It is on no index, so its name alone finds nothing.
    """
    try:
        direct = json.loads(metadata.distribution("accelci").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        direct = {"url": Path(__file__).parents[3].as_uri()}  # accelci is running from a checkout.
    if "url" not in direct:
        raise UsageError(
            "accelci's installer did not record its source. Give one with --source URL."
        )
    url = redact.urls(direct["url"])
    if vcs := direct.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return url + (f"#subdirectory={direct['subdirectory']}" if "subdirectory" in direct else "")


def workflow(provider: WorkflowProvider, branch: str, folder: str, artifacts: str) -> str:
    words = {"branch": branch, "folder": folder, "artifacts": str(Path(folder, artifacts))}
    for word in words.values():
        if "${{" in word or "$(" in word or "$[" in word:
            raise UsageError(f"The CI provider would read {word!r} as an expression. Rename it.")
    return re.sub(r"@(\w+)@", lambda match: _quoted(words[match[1]]), provider.template)


def _needs(root: Path) -> str:
    """Return config for the test requirements that the project seems to have."""
    table = config.read_pyproject(root)
    usual = [
        "requirements/{}.in",
        "requirements/{}.txt",
        "requirements-{}.txt",
        "{}-requirements.txt",
    ]
    for name in _TEST_NAMES:
        if name in table.get("dependency-groups", {}):
            return f'dependency-groups = ["{name}"]\n'
        if name in table.get("project", {}).get("optional-dependencies", {}):
            return f'extras = ["{name}"]\n'
        for file in (pattern.format(name) for pattern in usual):
            if (root / file).exists():
                return f'requirements = ["{file}"]\n'
    return ""


def init(project: config.Project, provider: WorkflowProvider, source: str | None) -> None:
    root, url = project.root, source or own_source()
    clusters = project.settings.clusters.values()
    extras = sorted({cluster.traits.extra for cluster in clusters} - {""})
    extra = f"[{','.join(extras)}]" if extras else ""
    requirement = f"accelci{extra} @ {url if '://' in url else Path(url).resolve().as_uri()}"
    try:
        Requirement(requirement)
    except InvalidRequirement:
        raise UsageError(f"--source: {url!r} is not a URL or a path that pip accepts.") from None
    top = git.top(root) or root
    folder = str(root.relative_to(top))
    wanted = {
        root / "noxfile.py": _NOXFILE.format(source=_quoted(requirement)),
        root / "tasks.py": _TASKS.format(source=_quoted(requirement)),
        top / provider.workflow_path: workflow(
            provider, git.main_branch(root), folder, project.settings.artifacts
        ),
    }
    if project.config_file:
        log.info(f"Kept the config in {project.config_file}.")
    else:
        wanted[root / "accelci.toml"] = _CONFIG.format(needs=_needs(root))
    for path, text in wanted.items():
        _offer(path, text)
    if "file://" in requirement:
        log.warning(f"{url} exists on this machine only. For CI, put a git URL in noxfile.py.")
    log.info("Next: nox -s tpu_tests-pypi_latest")


def _offer(path: Path, text: str) -> None:
    name = files.shown(path)
    if not (path.exists() or path.is_symlink()):
        files.write_text(path, text)
        log.info(f"Wrote {name}.")
    elif path.is_file() and path.read_bytes() == text.encode():
        log.info(f"{name} is up to date.")
    else:
        if path.name == "tasks.py":
            text += "namespace.add_task(your_task)  # For each task that the file has already.\n"
        log.info(f"{name} exists and was left alone. Add what it lacks of this:\n\n{text}")
