"""This module keeps bisect.json: the outcomes so far, under a key of all that they depend on."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelci import config, files
from accelci.accelerators import Accelerator
from accelci.testrun import replay
from accelci.testrun.options import RunOptions

FORMAT_VERSION = 1
_INPUTS = (".py", ".toml", ".ini", ".cfg", ".in", "requirements.txt")
# These fields are newer than the format. Each is in the key only if it is not at its default, so
# that a bisect that was begun before an upgrade can be resumed after it.
_LATER_FIELDS = {
    "Settings": (
        "auto_multi_device min_kernels max_skipped compile_only cpu_time_limit tpu_identity "
        "tpu_precision accelerator_extras suites suite workflow job cost "
        "uv_lock index_strategy verbose libtpu fresh_process_files command_timeout"
    ),
    "Flavor": "when resolution",
    "Runner": (
        "suites when timeout_minutes container_options env pytest_args name needs services secrets"
    ),
    "Matrix": "suites",
    "Cluster": "tpu",
}


@dataclass(frozen=True)
class Question:
    package: str  # This is jax, jaxlib or libtpu, or nightly for all of them by date.
    good: str
    bad: str
    flavor: str
    accelerator: Accelerator
    python: str | None
    options: RunOptions


class BisectState:
    def __init__(self, project: config.Project, question: Question, folder: Path) -> None:
        self._path = folder / "bisect.json"
        variables = replay.variables(os.environ, project.settings)
        subject = f"({_spell_question(question)}, {_spell(project.settings)}, "
        subject += f"{_sources(project)!r}, {variables!r})"
        self._key = hashlib.sha256(subject.encode()).hexdigest()

    def read(self) -> dict[str, bool]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            state = json.loads(self._path.read_text())
            if (state["version"], state["key"]) == (FORMAT_VERSION, self._key):
                return dict(state["outcomes"])
        return {}

    def write(self, outcomes: Mapping[str, bool]) -> None:
        state = {"version": FORMAT_VERSION, "key": self._key, "outcomes": outcomes}
        files.write_text(self._path, json.dumps(state, indent=1))


def _spell_question(question: Question) -> str:
    """Spell it as the format does, without its ends: a wider range keeps the outcomes."""
    options = question.options
    return (
        f"Question(package={question.package!r}, good='', bad='', flavor={question.flavor!r}, "
        f"accelerator={question.accelerator.name!r}, python={question.python!r}, "
        f"options=Options(simulate={options.simulate!r}, tpu={options.tpu!r}, "
        f"workers={options.workers!r}, shard=None, compile_check=True, cache=True, "
        f"dry_run=False, pytest_args={options.pytest_args!r}, only=None))"
    )


def _spell(value: Any) -> str:
    """Spell a part of the settings as `repr` did when the format was made."""
    if dataclasses.is_dataclass(value):
        later = _LATER_FIELDS.get(type(value).__name__, "").split()
        fields = [
            f"{field.name}={_spell(getattr(value, field.name))}"
            for field in dataclasses.fields(value)
            if field.name not in later or getattr(value, field.name) != _default_of(field)
        ]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_spell(item)}' for key, item in value.items())}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_spell, value))}{',' if len(value) == 1 else ''})"
    return repr(value)


def _default_of(field: dataclasses.Field[Any]) -> object:
    return field.default_factory() if callable(field.default_factory) else field.default


def _sources(project: config.Project) -> list[tuple[str, int]]:
    """List the times of the project's code, config and requirements, with or without git."""
    found = []
    for folder, folders, names in os.walk(project.root):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name != "build"
        )
        paths = (Path(folder, name) for name in sorted(names) if name.endswith(_INPUTS))
        found += [(str(path), path.lstat().st_mtime_ns) for path in paths]
    return found
