"""Load the project's config file, and override its settings from the environment."""

import contextlib
import dataclasses
import os
import shlex
import sys
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelci import files, log, selection, variables
from accelci.accelerators import ACCELERATORS, TPU, Accelerator
from accelci.config import values
from accelci.config.ci import Runner
from accelci.config.schema import BUILT_IN_FLAVORS, Flavor, Settings
from accelci.errors import UsageError, suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_CONFIG_BYTES = 2**20

# Variables of the scripts that accelci replaces. Later ones win, and ACCELCI_* wins over all.
LEGACY_VARIABLES = {
    "JAXCI_HERMETIC_PYTHON_VERSION": "python",
    "JAXCI_PYTHON": "python",
    "JAXCI_TPU_CORES": "tpu_workers",
    "JAXCI_ENABLE_X64": "enable_x64",
    "LIBTPU_OLDEST_VERSION_DATE": "oldest_libtpu_date",
}
_PYPROJECT_TABLES = (
    "tool.poetry.group",
    "tool.uv.pip",
    "tool.uv.sources",
    "tool.uv.workspace",
    "project.optional-dependencies",
    "dependency-groups",
)
_PROJECT_TYPES = {"name": str, "dynamic": list[str]}
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    origins: Mapping[str, str]
    config_file: str | None = None
    can_be_editable: bool = True

    def origin(self, name: str) -> str:
        return self.origins.get(name, "default")

    def place(self, name: str) -> str:
        """Name a setting and where its value came from, for messages."""
        return f"{values.key_name(name)} (from {self.origin(name)})"

    def flavor(self, name: str, accelerator: Accelerator) -> Flavor:
        flavors = self.settings.flavors
        if name not in flavors:
            raise UsageError(f"Unknown flavor {name!r}. {suggestion(name, flavors)}")
        if not flavors[name].suits(accelerator):
            others = ", ".join(other for other in flavors if flavors[other].suits(accelerator))
            raise UsageError(f"The flavor {name} is not for {accelerator}. These are: {others}.")
        return flavors[name]

    def accelerator(self, given: str | None) -> Accelerator:
        chosen = given or next(iter(self.settings.accelerators), TPU.name)
        return values.choose(ACCELERATORS, chosen, "--accelerator")

    def extras(self, accelerator: Accelerator) -> tuple[str, ...]:
        return self.settings.extras + self.settings.accelerator_extras.get(accelerator.name, ())

    def with_suite(self, flag: str | None) -> "Project":
        """Apply the suite that `flag` names, or else the one in the `suite` setting."""
        settings = self.settings
        if (name := flag or settings.suite) is None:
            return self
        if name not in settings.suites:
            raise UsageError(f"Unknown suite {name!r}. {suggestion(name, settings.suites)}")
        suite, origins = settings.suites[name], dict(self.origins)
        if suite.test_paths:
            origins["test_paths"] = f"suites.{name}"
        paths = suite.test_paths or settings.test_paths
        settings = dataclasses.replace(
            settings,
            suite=name,
            test_paths=paths,
            pytest_args=settings.pytest_args + suite.pytest_args,
            env=variables.layered(settings.env, suite.env),
        )
        return dataclasses.replace(self, settings=settings, origins=origins)

    def on_runner(self, runner: Runner) -> "Project":
        """Add a runner's pytest arguments and variables to those of the settings."""
        settings = dataclasses.replace(
            self.settings,
            pytest_args=selection.narrowed(self.settings.pytest_args, runner.pytest_args),
            env=variables.layered(self.settings.env, runner.env),
        )
        return dataclasses.replace(self, settings=settings)

    def for_investigation(self) -> "Project":
        """Adapt the project to repro and bisect: no excused failure, halt, shard or threshold."""
        flavors = self.settings.flavors.items()
        strict = {name: dataclasses.replace(f, allow_failure=False) for name, f in flavors}
        settings = dataclasses.replace(
            self.settings,
            flavors=strict,
            halt="never",
            shard=None,
            unchanged=None,
            retries=0,
            min_kernels=0,
            max_skipped=100.0,
        )
        return dataclasses.replace(self, settings=settings)

    def for_other_hosts(self) -> "Project":
        """Return the project without an editable install, which would point at this machine."""
        return dataclasses.replace(self, can_be_editable=False)

    @property
    def sysroot(self) -> Path:
        return self.root / self.settings.sysroot

    @property
    def results_cache(self) -> Path:
        """Return the part of the cache that is worth carrying from one CI run to the next."""
        return self.cache_dir / "results"

    @property
    def cache_dir(self) -> Path:
        import platformdirs

        if self.settings.cache_dir:
            return self.root / os.path.expanduser(self.settings.cache_dir)  # noqa: PTH111
        return platformdirs.user_cache_path("accelci")


def read_toml(path: Path, limit: int = MAX_CONFIG_BYTES) -> dict[str, Any]:
    try:
        text = files.read_text(path, limit)
        return tomllib.loads(text, parse_float=values.WrittenFloat)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{files.shown(path)} is not valid TOML: {error}.") from None


def read_pyproject(folder: Path) -> dict[str, Any]:
    """Read pyproject.toml if there is one, and check the types that accelci relies on."""
    path = folder / "pyproject.toml"
    table = read_toml(path) if path.exists() else {}
    for keys in _PYPROJECT_TABLES:
        found = table
        for key in keys.split("."):
            if not isinstance(found := found.get(key, {}), dict):
                raise UsageError(f"{files.shown(path)}: `{key}` must be a table.")
    project = table.get("project", {})
    for key, kind in _PROJECT_TYPES.items():
        if key in project:
            project[key] = values.convert(kind, project[key], f"{files.shown(path)}: project.{key}")
    return table


def load(start: Path | None = None, env: Mapping[str, str] = os.environ) -> Project:
    root = _find_root((start or Path.cwd()).resolve())
    file, place, found = _find_table(root)
    table = {} if found is None else found
    settings = values.build(Settings, table, place)
    _refuse_replaced_secrets(settings, place)
    origins = {values.field_name(key): file for key in table}
    changes: dict[str, Any] = {"flavors": _with_built_in_flavors(settings, table, place)}
    for variable, name in _variables(env).items():
        changes[name] = _from_text(name, env[variable].strip(), variable)
        origins[name] = variable
    for name, rival in (("tpu", "simulate"), ("simulate", "tpu")):
        if name in changes:  # The environment's choice of hardware replaces the file's.
            changes.setdefault(rival, None)
    return Project(
        root, dataclasses.replace(settings, **changes), origins, None if found is None else file
    )


def _refuse_replaced_secrets(settings: Settings, place: str) -> None:
    shared = [settings.env, *(flavor.env for flavor in settings.flavors.values())]
    shared += (suite.env for suite in settings.suites.values())
    for runner in settings.runners:
        for name in runner.secrets:
            if any(name in env for env in (*shared, runner.env)):
                raise UsageError(
                    f"{place.rstrip(':')}: an `env` table would replace the secret {name} of the "
                    f"runner {runner.known_as}. Remove it from that table."
                )


def _find_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        marks = ("accelci.toml", "pyproject.toml", "noxfile.py", ".git")
        if any((folder / mark).exists() for mark in marks):
            return folder
    return start


def _find_table(root: Path) -> tuple[str, str, Any]:
    pyproject, own = root / "pyproject.toml", root / "accelci.toml"
    named = {key.lower(): table for key, table in read_pyproject(root).get("tool", {}).items()}
    if not own.exists():
        return pyproject.name, "pyproject.toml: tool.accelci", named.get("accelci")
    if "accelci" in named:
        raise UsageError("Both accelci.toml and [tool.accelci] in pyproject.toml exist. Keep one.")
    table = read_toml(own)
    if "tool" in table:
        raise UsageError("accelci.toml: its keys go at the top. Remove `tool.accelci` from it.")
    return own.name, "accelci.toml:", table


def _with_built_in_flavors(settings: Settings, table: Any, place: str) -> dict[str, Flavor]:
    written: Any = next((value for key, value in table.items() if key.lower() == "flavors"), {})
    flavors = {}
    for name, meaning in BUILT_IN_FLAVORS.items():
        flavor = settings.flavors.get(name, Flavor())
        keys = {values.field_name(key) for key in written.get(name, {})}
        if keys & {"jax", "jaxlib", "wheels"} or ("nightly_date" in keys and "jax" not in meaning):
            raise UsageError(
                f"{place}, flavor {name}: a built-in flavor's JAX cannot be changed. "
                "Give the table a name of your own."
            )
        unset: dict[str, Any] = {key: value for key, value in meaning.items() if key not in keys}
        flavors[name] = dataclasses.replace(flavor, **unset)
    for name, flavor in settings.flavors.items():
        if name in flavors:
            continue
        # A table that picks no versions and nearly has a built-in's name is a misspelling.
        hint = suggestion(values.field_name(name), BUILT_IN_FLAVORS)
        keys = {values.field_name(key) for key in written[name]}
        if keys <= {"pytest_args", "allow_failure", "when"} and hint.startswith("Did you mean"):
            raise UsageError(
                f"{place}: unknown flavor {name!r}. {hint} "
                'For a flavor of your own, say which JAX it has, such as jax = "latest".'
            )
        flavors[name] = flavor
    return flavors


def _variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are set, each with its setting. Later ones win."""
    own = {
        f"ACCELCI_{name.upper()}": name
        for name, kind in values.field_types(Settings).items()
        if _has_text_form(values.bare(kind))
    }
    for variable in env:
        if variable.startswith("ACCELCI_") and variable not in (*own, "ACCELCI_DEBUG"):
            log.warning(f"{variable} is not a setting and is ignored. {suggestion(variable, own)}")
    known = LEGACY_VARIABLES | own
    return {variable: name for variable, name in known.items() if env.get(variable, "").strip()}


def _has_text_form(kind: Any) -> bool:
    if typing.get_origin(kind) is tuple:
        item = values.bare(typing.get_args(kind)[0])
        return item is str or typing.get_origin(item) is typing.Literal
    return typing.get_origin(kind) is not dict and not dataclasses.is_dataclass(kind)


def _from_text(name: str, text: str, variable: str) -> Any:
    kind = values.field_types(Settings)[name]
    bare = values.bare(kind)
    value: object = text
    with contextlib.suppress(ValueError):  # `convert` then says what was expected.
        if bare is bool:
            value = _BOOLEANS.get(text.lower(), text)
        elif bare in (int, float):
            value = bare(text)
        elif typing.get_origin(bare) is tuple:
            value = shlex.split(text)
    return values.convert(kind, value, variable)
