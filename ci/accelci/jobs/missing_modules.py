"""Tell the user which line of config would provide a module that the tests could not import."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from accelci import config, files, log
from accelci.config.values import field_name, toml_line
from accelci.errors import AccelciError
from accelci.flavors import checkout, interpreter, optional, package
from accelci.flavors.uv import Uv
from accelci.records.model import Record

_MISSING = re.compile(r"No module named '([\w.]+)'")
_INSTALL_IT = "Install that into this Python, or let a nox session build a venv."


def advise(project: config.Project, python: Path, record: Record, has_own_venv: bool) -> None:
    phases = record.phases
    failed = [t for p in phases for t in p.collection_errors + p.tests if t.outcome.is_bad]
    texts = [*(t.message or "" for t in failed), *(text for p in phases for text in p.problems)]
    if not any(map(_MISSING.search, texts)):
        return
    try:
        bundles = optional.find(Uv(project, interpreter.inspect(python))).bundles
    except AccelciError as error:  # Advice must not change the run's result.
        log.warning(f"Cannot tell which requirement has the missing module. {error}")
        return
    advice_for = functools.cache(functools.partial(_advice, project, bundles, has_own_venv))
    for test in failed:
        if (missing := _MISSING.search(test.message or "")) and (advice := advice_for(missing[1])):
            test.advise(advice)
    for phase in phases:
        for number, problem in enumerate(phase.problems):
            if (missing := _MISSING.search(problem)) and (advice := advice_for(missing[1])):
                phase.problems[number] += f"\n{advice}"


def _advice(
    project: config.Project, bundles: Sequence[optional.Bundle], has_own_venv: bool, module: str
) -> str | None:
    if having := [bundle for bundle in bundles if bundle.provides(module)]:
        # The smallest bundle installs the fewest unneeded packages.
        bundle = min(having, key=lambda each: len(each.requirements))
        where = f"{module} is in {bundle.title}."
        return f"{where} {_how_to_add_bundle(project, bundle) if has_own_venv else _INSTALL_IT}"
    folder = checkout.folder_with_module(project.root, module)
    if folder and (remedy := _how_to_add_own_code(project, module, folder, has_own_venv)):
        return f"{module} is the project's own code, in {files.shown(folder)}/. {remedy}"
    if "." in module:  # Its parent was imported, so the package is there in another version.
        return None
    remedy = "Add its package to `dependencies`." if has_own_venv else "Install its package."
    return f"No extra, group or requirements file of the project has {module}. {remedy}"


def _how_to_add_bundle(project: config.Project, bundle: optional.Bundle) -> str:
    chosen = getattr(project.settings, field_name(bundle.setting))
    if set(bundle.values) <= set(chosen):
        return "That is in config already, so check its markers, and run without -R."
    return _put_line(bundle.setting, list(dict.fromkeys([*chosen, *bundle.values])))


def _how_to_add_own_code(
    project: config.Project, module: str, folder: Path, has_own_venv: bool
) -> str | None:
    root, settings, current = project.root, project.settings, package.folder_of(project)
    owner = next(filter(folder.is_relative_to, checkout.packages_below(root)), None)
    if owner and not has_own_venv:
        return _INSTALL_IT
    if owner and owner != current:
        path = str(owner.relative_to(root))
        if package.is_in(current):
            return f"Add `-e {path}` to a requirements file, and that file to `requirements`."
        return _put_line("package-dir", path)
    if "." in module:  # Its parent was imported from elsewhere, so PYTHONPATH is not the cause.
        return None
    path = os.path.relpath(folder, root / settings.working_directory)
    if settings.env:
        return f"Add {path} to PYTHONPATH in the `env` table of your config."
    return _put_line("env.PYTHONPATH", path)


def _put_line(key: str, value: object) -> str:
    return f"Put this line at the top of your config:\n{toml_line(key, value)}"
