"""Inspect a project, and write the config and the other files that it needs."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from accelci import config, log
from accelci.accelerators import ACCELERATORS
from accelci.ci_providers.interface import WorkflowProvider
from accelci.config.values import toml_line
from accelci.errors import Unavailable, either
from accelci.flavors import checkout, interpreter, optional, package, uv_project
from accelci.flavors.optional import Bundle
from accelci.flavors.uv import Uv
from accelci.workflow import scaffold

# In order of preference: requirements for tests, then those for development.
_PURPOSES = (r"(unit|py)?test(s|ing)?", r"dev(elop(ment)?)?")
_NOT_A_PURPOSE = {"requirements", "requirement", "build", "ci", "dependencies", "deps"}


def init(project: config.Project, provider: WorkflowProvider, source: str | None) -> None:
    requirement = scaffold.own_requirement(project, source)
    settings = "" if project.config_file else "\n".join(_all_settings(project))
    scaffold.write_missing(project, provider, requirement, settings)


def _all_settings(project: config.Project) -> Iterator[str]:
    folder = package.folder_of(project)
    is_at_the_top = package.is_in(folder) or uv_project.read(project).members
    candidates = [] if is_at_the_top else checkout.packages_below(folder)
    if chosen := _main_package(project.root, candidates):
        name = str(chosen.relative_to(project.root))
        log.info(f"The project's package is in {name}/.")
        yield toml_line("package-dir", name)
        tests = checkout.test_files(project.root)
        if tests and all(path.is_relative_to(chosen) for path in tests):
            yield "# All tests are there too, so pytest starts there and finds its config."
            yield toml_line("working-directory", name)
        settings = dataclasses.replace(project.settings, package_dir=name)
        project = dataclasses.replace(project, settings=settings)
    elif candidates:
        names = [str(each.relative_to(project.root)) for each in candidates]
        log.warning(
            f"No session will install the package in {either(names, quote='')}. To test one, "
            "set package-dir in accelci.toml."
        )
        yield from (f"# {toml_line('package-dir', name)}" for name in names)
    yield from _settings(project)


def _main_package(root: Path, candidates: Sequence[Path]) -> Path | None:
    """Return the only package. Beside other code, only `python/` or the checkout's name counts."""
    if len(candidates) > 1 or checkout.has_code_at_the_top(root):
        names = {"python", canonicalize_name(root.name)}
        candidates = [folder for folder in candidates if canonicalize_name(folder.name) in names]
    return candidates[0] if len(candidates) == 1 else None


def _settings(project: config.Project) -> Iterator[str]:
    found = optional.find(Uv(project, interpreter.inspect(interpreter.find(None))))
    extras = {bundle.purpose: bundle for bundle in found.bundles if bundle.setting == "extras"}
    extra_of = {}
    for name, accelerator in ACCELERATORS.items():
        if present := [extra for extra in accelerator.usual_extras if extra in extras]:
            extra_of[name] = extras[present[0]]
    usual = project.settings.accelerators
    yield toml_line("accelerators", [n for n in ACCELERATORS if n in extra_of or n in usual])
    yield toml_line("python", _python(found.requires_python))
    lists: dict[str, list[str]] = {"dependencies": list(found.members)}
    for bundle in _for_tests(found):
        log.info(f"The tests' requirements come from {bundle.title}.")
        lists.setdefault(bundle.setting, []).extend(bundle.values)
    yield from (toml_line(key, list(dict.fromkeys(each))) for key, each in lists.items() if each)
    for name, extra in extra_of.items():
        yield toml_line(f"accelerator-extras.{name}", [extra.purpose])
        # The version is in the extra's name, or in a requirement such as jax[cuda12].
        if version := re.search(r"cuda-?(1[23])\b", " ".join([extra.purpose, *extra.requirements])):
            yield toml_line("cuda-version", int(version[1]))
    if (uv_project.read(project).root / "uv.lock").exists():
        yield "# uv-lock = true  # Take all versions but JAX's from uv.lock."
    if not _uses_the_marker(project):
        yield "# No test has the multi-device marker, so a test that needs more devices gets them."
        yield toml_line("auto-multi-device", True)


def _python(requires: str) -> str:
    """Choose the newest installed Python that fits, since an old Python gets an old JAX."""
    try:
        allowed = SpecifierSet(requires)
    except InvalidSpecifier:
        allowed = SpecifierSet()
    if found := interpreter.newest_installed(allowed):
        return found
    versions = (f"3.{minor}" for minor in range(interpreter.OLDEST.minor, 100))
    if (oldest := next((v for v in versions if f"{v}.99" in allowed), None)) is None:
        raise Unavailable(f"The project requires Python {requires}, and accelci 3.10 or newer.")
    log.warning(f"No installed Python fits {requires}. nox will try to download Python {oldest}.")
    return oldest


def _for_tests(found: optional.OptionalRequirements) -> list[Bundle]:
    def serves(bundle: Bundle, purpose: str) -> bool:
        words = set(re.split(r"[-_./]", bundle.purpose.lower())) - _NOT_A_PURPOSE
        return bool(words) and all(re.fullmatch(purpose, word) for word in words)

    main_files = [bundle for bundle in found.bundles if bundle.purpose == "requirements"]
    for purpose in _PURPOSES:
        if chosen := [
            each for each in found.bundles if each.requirements and serves(each, purpose)
        ]:
            # Where no package declares the project's dependencies, requirements.txt does.
            return chosen if found.required else [*main_files, *chosen]
    return main_files


def _uses_the_marker(project: config.Project) -> bool:
    marker = project.settings.multi_device_marker.encode()
    return any(marker in path.read_bytes() for path in checkout.python_files(project.root))
