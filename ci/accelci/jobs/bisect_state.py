"""Keep bisect.json: the outcomes so far, under a key of all that they depend on."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelci import config, files
from accelci.accelerators import Accelerator
from accelci.config.values import default_of, key_name
from accelci.jobs import bisect_key_v1
from accelci.records import replay
from accelci.testrun.options import RunOptions

FORMAT_VERSION = 2
_INPUT = re.compile(r"(\.(py|toml|ini|cfg|in|lock)|(requirements|constraints)[^/]*(/[^/]*)?\.txt)$")


@dataclass(frozen=True)
class Question:
    package: str  # "jax", "jaxlib" or "libtpu", or "nightly" for all of them by date.
    good: str
    bad: str
    flavor: str
    accelerator: Accelerator
    python: str | None
    options: RunOptions


class BisectState:
    def __init__(self, project: config.Project, question: Question, folder: Path) -> None:
        self._path = folder / "bisect.json"
        options, sources = question.options, _sources(project)
        variables = replay.variables(os.environ, project.settings)
        # The key leaves out the two ends, so that a wider range keeps the outcomes.
        self._key = {
            "package": question.package,
            "flavor": question.flavor,
            "accelerator": question.accelerator.name,
            "python": question.python,
            "simulate": options.simulate,
            "tpu": options.tpu,
            "workers": options.workers,
            # The next four are digests, since they may be long or hold a secret.
            "pytest_args": _digest(options.pytest_args),
            "settings": _digest(_without_defaults(project.settings)),
            "sources": _digest(sources),
            "variables": _digest(variables),
        }
        subject = question.package, question.flavor, question.accelerator.name, question.python
        self._old_key = bisect_key_v1.key(subject, options, project.settings, sources, variables)

    def read(self) -> dict[str, bool]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            state = json.loads(self._path.read_text())
            accepted = [(FORMAT_VERSION, self._key), (1, self._old_key)]
            if (state["version"], state["key"]) in accepted:
                return dict(state["outcomes"])
        return {}

    def write(self, outcomes: Mapping[str, bool]) -> None:
        state = {"version": FORMAT_VERSION, "key": self._key, "outcomes": outcomes}
        files.write_text(self._path, json.dumps(state, indent=1))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _without_defaults(value: Any) -> object:
    """Return a part of config as a user would write it, without what is at its default."""
    if dataclasses.is_dataclass(value):
        return {
            key_name(field.name): _without_defaults(getattr(value, field.name))
            for field in dataclasses.fields(value)
            if getattr(value, field.name) != default_of(field)
        }
    if isinstance(value, dict):
        return {key: _without_defaults(item) for key, item in value.items()}
    return list(map(_without_defaults, value)) if isinstance(value, tuple) else value


def _sources(project: config.Project) -> list[tuple[str, int]]:
    """List the mtimes of the project's code, config and requirements, with or without git."""
    found = []
    for folder, folders, names in os.walk(project.root):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name != "build"
        )
        paths = (Path(folder, name) for name in sorted(names))
        inputs = (path for path in paths if _INPUT.search(str(path.relative_to(project.root))))
        found += [(str(path), path.lstat().st_mtime_ns) for path in inputs]
    return found
