"""Tell the user which line of config would provide a module that the tests could not import."""

import os
from pathlib import Path

from accelci import config, files
from accelci.config.values import field_name, toml_line
from accelci.flavors import checkout, optional, package

_INSTALL_IT = "Install that into this Python, or let a nox session build a venv."


def advice(
    project: config.Project, found: optional.OptionalRequirements, has_own_venv: bool, module: str
) -> str:
    """Try the explanations from the surest to the least sure."""
    if optional.provide(found.required, module):
        remedy = "Check the `install` setting, and run without -R." if has_own_venv else _INSTALL_IT
        return f"{module} is a dependency of the project. {remedy}"
    having = [each for each in found.bundles if optional.provide(each.requirements, module)]
    if not having and (folder := checkout.folder_with_module(project.root, module)):
        if own_remedy := _how_to_add_own_code(project, module, folder, has_own_venv):
            return f"The project has a module {module} in {files.shown(folder)}/. {own_remedy}"
    having = having or [
        each
        for each in found.bundles
        if optional.provide(each.requirements, module, by_prefix=True)
    ]
    if having:
        # The smallest bundle installs the fewest unneeded packages.
        bundle = min(having, key=lambda each: len(each.requirements))
        where = f"{module} is in {bundle.title}."
        return f"{where} {_how_to_add_bundle(project, bundle) if has_own_venv else _INSTALL_IT}"
    if parent := module.rpartition(".")[0]:
        return f"Python has found {parent}. Another version or another package may have {module}."
    remedy = "Add its package to `dependencies`." if has_own_venv else "Install its package."
    return f"No extra, group or requirements file of the project has {module}. {remedy}"


def _how_to_add_bundle(project: config.Project, bundle: optional.Bundle) -> str:
    chosen = getattr(project.settings, field_name(bundle.setting))
    if set(bundle.values) <= set(chosen):
        return "That is in config already, so check its markers, and run without -R."
    return _put_line(project, bundle.setting, list(dict.fromkeys([*chosen, *bundle.values])))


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
        return _put_line(project, "package-dir", path)
    if "." in module:  # Its parent was imported from elsewhere, so PYTHONPATH is not the cause.
        return None
    path = os.path.relpath(folder, root / settings.working_directory)
    if settings.env:
        return f"Add {path} to PYTHONPATH in the `env` table of your config."
    return _put_line(project, "env.PYTHONPATH", path)


def _put_line(project: config.Project, key: str, value: object) -> str:
    file = project.config_file or "accelci.toml"
    if project.origin(field_name(key)) == file:
        instruction = f"In {file}, replace `{key}` with this line"
    elif file == "pyproject.toml":
        instruction = f"Add this line to [tool.accelci] in {file}"
    else:  # Further down, TOML would read it as a part of some table.
        instruction = f"Add this line at the top of {file}"
    return f"{instruction}:\n{toml_line(key, value)}"
