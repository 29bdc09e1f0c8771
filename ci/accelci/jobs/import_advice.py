"""Add advice to the failures of a run that could not import something, or find a name of JAX."""

import contextlib
import functools
import re
from pathlib import Path

from accelci import config, log
from accelci.errors import AccelciError
from accelci.flavors import interpreter, optional
from accelci.flavors.uv import Uv
from accelci.jobs import missing_modules, older_jax
from accelci.records.model import Record
from accelci_pytest.protocol import RAISED_BY_DEPENDENCY

_MISSING = re.compile(r"No module named '([\w.]{1,200})'")
_DEPENDENCY = re.compile(rf"{RAISED_BY_DEPENDENCY} (\w+)")
_NOT_IN_JAX = re.compile(
    r"module 'jax(\.[\w.]+)?' has no attribute|cannot import name '\w+' from 'jax['.]"
    r"|No module named 'jax\.|AttributeError: jax\.[\w.]+ was (removed|deprecated)"
)
_NAMES_JAX = re.compile(r"\bjax(lib)?\b", re.I)


def add(project: config.Project, python: Path, record: Record, has_own_venv: bool) -> None:
    advice_for = _Adviser(project, python, record, has_own_venv).advice_for
    try:
        for phase in record.phases:
            for test in phase.collection_errors + phase.tests:
                if test.outcome.is_bad and (advice := advice_for(test.message or "")):
                    test.advise(advice)
            for number, problem in enumerate(phase.problems):
                if advice := advice_for(problem):
                    phase.problems[number] += f"\n{advice}"
    except AccelciError as error:  # Advice must not change the run's result.
        log.warning(f"Cannot tell which requirement has the missing module. {error}")


class _Adviser:
    def __init__(
        self, project: config.Project, python: Path, record: Record, has_own_venv: bool
    ) -> None:
        self._project, self._python = project, python
        self._record, self._has_own_venv = record, has_own_venv
        self._for_module = functools.cache(self._for_missing_module)
        self._for_dependency = functools.cache(self._for_failed_dependency)

    def advice_for(self, message: str) -> str | None:
        dependency = _DEPENDENCY.search(message)
        if dependency and self._has_own_venv and _NAMES_JAX.search(message):
            if advice := self._for_dependency(dependency[1]):
                return advice
        if self._has_own_venv and _NOT_IN_JAX.search(message) and self._for_removed_name:
            return self._for_removed_name
        missing = _MISSING.search(message)
        return self._for_module(missing[1]) if missing else None

    @functools.cached_property
    def _uv(self) -> Uv:
        return Uv(self._project, interpreter.inspect(self._python))

    @functools.cached_property
    def _requirements(self) -> optional.OptionalRequirements:
        return optional.find(self._uv)

    def _for_missing_module(self, module: str) -> str:
        return missing_modules.advice(self._project, self._requirements, self._has_own_venv, module)

    def _for_failed_dependency(self, module: str) -> str | None:
        with contextlib.suppress(AccelciError):  # The index may lack the package, or its dates.
            return older_jax.for_dependency(self._uv, self._record, module)
        return None

    @functools.cached_property
    def _for_removed_name(self) -> str | None:
        with contextlib.suppress(AccelciError):
            return older_jax.for_project(self._uv, self._record)
        return None
