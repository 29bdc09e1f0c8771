"""Run uv with the project's settings and the user's mirror, and with nothing else."""

import contextlib
import datetime
import functools
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomli_w
from packaging.version import Version
from uv import find_uv_bin

from accelci import config, log, process
from accelci.errors import UsageError
from accelci.flavors import mirror, uv_errors, uv_project, uv_settings
from accelci.flavors.interpreter import Interpreter


class Uv:
    def __init__(self, project: config.Project, interpreter: Interpreter) -> None:
        self.project = project
        self.interpreter = interpreter
        self.uv_project = uv_project.read(project)
        self._env = mirror.uv_environment(project, os.environ)
        if uv_settings.has_default_index(self.uv_project.settings):
            self.use_default_index_of_project()

    def use_default_index_of_project(self, url: str | None = None) -> None:
        """Prefer the project's default index to pip's: `url`, or the one in its uv settings."""
        self._env = mirror.uv_environment(self.project, os.environ, has_own_default=True)
        if "UV_DEFAULT_INDEX" in self._env:
            _say_that_the_default_is_replaced()
        elif url:
            self._env["UV_DEFAULT_INDEX"] = url

    @property
    def addresses(self) -> str:
        variables = (self._env.get(name) for name in ("UV_DEFAULT_INDEX", "UV_INDEX"))
        return str([*variables, self.uv_project.settings, self.uv_project.sources])

    def pip(
        self,
        command: str,
        *args: str | Path,
        goal: str,
        text_in: str = "",
        builds_elsewhere: bool = False,
        as_of: datetime.date | None = None,
    ) -> process.Output:
        with log.progress(lambda: f"uv is working to {goal}"), contextlib.ExitStack() as stack:
            settings = uv_settings.for_uv(self.uv_project.settings, command, as_of)
            file = stack.enter_context(tempfile.NamedTemporaryFile(prefix="uv-", suffix=".toml"))
            tomli_w.dump(settings, file)
            file.flush()
            argv: list[str | Path] = [find_uv_bin(), "--config-file", file.name, "--color=never"]
            argv += ["pip", command, "--python", self.interpreter.path, *args]
            moved = stack.enter_context(_setuptools_elsewhere()) if builds_elsewhere else {}
            env, seconds = self._env | moved, self.project.settings.command_timeout
            output = process.capture(
                argv, env=env, cwd=self.project.root, text_in=text_in, seconds=seconds
            )
        if output.code:
            said = output.stderr.replace(file.name, "the project's uv settings")
            applied = uv_settings.names_of_choices(self.uv_project.settings)
            if applied and command == "sync" and uv_errors.is_outdated_lock(said):
                raise UsageError(
                    f"Cannot {goal}. uv says:\n{said.partition('hint:')[0].strip()}\nThe lock may "
                    "be from before the project's uv settings applied. Make it anew."
                )
            raise uv_errors.explain(goal, said, self.project.settings, applied)
        return output

    def compile(
        self, lines: Sequence[str], *args: str | Path, as_of: datetime.date | None, goal: str
    ) -> process.Output:
        options, text = ["-", "--no-header", "--no-annotate", *args], "\n".join(lines)
        return self.pip(
            "compile", *options, goal=goal, text_in=text, builds_elsewhere=True, as_of=as_of
        )

    def pick(self, requirement: str, *args: str, as_of: datetime.date | None, goal: str) -> Version:
        """Return the version that uv picks for a requirement, ignoring its dependencies."""
        output = self.compile([requirement], "--no-deps", *args, as_of=as_of, goal=goal)
        return Version(output.stdout.partition("==")[2].strip())

    def release_date(self, name: str, version: Version) -> datetime.date | None:
        goal = f"find the release date of {name} {version}"
        options = ("--no-deps", "--format=pylock.toml")
        output = self.compile([f"{name}=={version}"], *options, as_of=None, goal=goal)
        days = re.findall(r"upload-time = (\d{4}-\d\d-\d\d)", output.stdout)
        return datetime.date.fromisoformat(min(days)) if days else None


@functools.cache
def _say_that_the_default_is_replaced() -> None:
    log.info("The `index` setting or UV_DEFAULT_INDEX replaces the project's own default index.")


@contextlib.contextmanager
def _setuptools_elsewhere() -> Iterator[dict[str, str]]:
    """Yield variables that make setuptools build outside the checkout.

    In the checkout, it would package whatever an earlier build left there.
    """
    with tempfile.TemporaryDirectory(prefix="accelci-") as folder:
        place, settings = folder.replace("%", "%%"), Path(folder, "setup.cfg")
        text = f"[egg_info]\negg_base = {place}\n[build]\nbuild_base = {place}/build\n"
        settings.write_text(text, encoding="utf-8")
        yield {"DIST_EXTRA_CONFIG": str(settings)}


def create_venv(base: Path, folder: Path) -> Path:
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    argv: list[str | Path] = [find_uv_bin(), "--no-config", "--no-cache", "venv", "--no-project"]
    output = process.capture([*argv, "--python", base, folder], env=env)
    if output.code:
        raise uv_errors.explain(f"make a venv from {base}", output.stderr)
    return folder / "bin/python"
