"""Write the files that `init` gives a project, and leave existing ones alone."""

import json
from importlib import metadata
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from accelci import config, files, log, redact
from accelci.ci_providers.interface import WorkflowProvider
from accelci.errors import UsageError
from accelci.workflow import workflow_file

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
{settings}
default-simulation = "v5e-8"

# CI tests these flavors, and nox has a session for each of the others too.
[matrix]
flavors = ["pypi_latest", "nightly"]

# A broken nightly must not hold up a pull request.
[flavors.nightly]
when = ["push", "schedule", "manual"]

[flavors."nightly+oldest_supported_libtpu"]
when = ["push", "schedule", "manual"]

# CI simulates the default type until you list runners. Those with chips start last.
# [[runners]]
# simulate = "v5e-8"
# runs-on = "ubuntu-latest"

# [[runners]]
# tpu = "v5e-8"
# runs-on = "your-tpu-runner"
"""


def _quoted(text: str) -> str:
    """Quote text so that it is a string in TOML."""
    return json.dumps(text, ensure_ascii=False)


def own_source() -> str:
    """Return the URL that accelci was installed from, since no index has it."""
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


def own_requirement(project: config.Project, source: str | None) -> str:
    url = source or own_source()
    clusters = project.settings.clusters.values()
    extras = sorted({cluster.traits.extra for cluster in clusters} - {""})
    extra = f"[{','.join(extras)}]" if extras else ""
    requirement = f"accelci{extra} @ {url if '://' in url else Path(url).resolve().as_uri()}"
    try:
        Requirement(requirement)
    except InvalidRequirement:
        raise UsageError(f"--source: {url!r} is not a URL or a path that pip accepts.") from None
    return requirement


def write_missing(
    project: config.Project, provider: WorkflowProvider, requirement: str, settings: str
) -> None:
    root = project.root
    wanted = {
        root / "noxfile.py": _NOXFILE.format(source=_quoted(requirement)),
        root / "tasks.py": _TASKS.format(source=_quoted(requirement)),
    }
    if project.config_file:
        log.info(f"Kept the config in {project.config_file}.")
    else:
        wanted[root / "accelci.toml"] = _CONFIG.format(settings=settings)
    path = workflow_file.path_of(project, provider)
    if path.exists():
        name = files.shown(path)
        log.info(f"{name} exists and was left alone. `accelci init --update` rewrites it.")
    else:
        wanted[path] = workflow_file.generate(project, provider)
    for path, text in wanted.items():
        _write_or_show(path, text)
    if "file://" in requirement:
        log.warning(
            "noxfile.py names this machine's accelci. For CI, put a git URL in its first lines."
        )
    log.info("Next: nox -s tpu_tests-pypi_latest")


def _write_or_show(path: Path, text: str) -> None:
    name = files.shown(path)
    if not (path.exists() or path.is_symlink()):
        files.write_text(path, text)
        log.info(f"Wrote {name}.")
    elif path.is_file() and path.read_bytes() == text.encode():
        log.info(f"{name} is up to date.")
    else:
        if path.name == "tasks.py":
            text += "namespace.add_task(your_task)  # For each task that the file has already.\n"
        log.info(
            f"{name} exists and was left alone. Add any of these lines that it lacks:\n\n{text}"
        )
