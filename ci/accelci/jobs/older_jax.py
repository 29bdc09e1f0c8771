"""Suggest an older JAX when code from before the installed one fails on JAX's names."""

import datetime

from packaging.version import Version

from accelci import git
from accelci.config.values import toml_line
from accelci.flavors import optional
from accelci.flavors.uv import Uv
from accelci.records.model import Record


def for_dependency(uv: Uv, record: Record, module: str) -> str | None:
    packages = record.packages
    names = [name for name in packages if optional.provide([name], module)] or [
        name for name in packages if optional.provide([name], module, by_prefix=True)
    ]
    if len(names) != 1:
        return None
    name, version = names[0], Version(packages[names[0]])
    if not (jax_then := _older_jax(uv, record, uv.release_date(name, version))):
        return None
    flavor = f"jax-{jax_then}".replace(".", "_")
    file = uv.project.config_file or "accelci.toml"
    table = f"tool.accelci.flavors.{flavor}" if file == "pyproject.toml" else f"flavors.{flavor}"
    return (
        f"{name} {version} came out before jax {packages['jax']}, and may not support it. To test "
        f"with the JAX of its day, run `nox -s {record.accelerator}_tests-{flavor}`. "
        f"CI needs that flavor in matrix.flavors. To define it, add this at the end of {file}:\n"
        f"[{table}]\n{toml_line('jax', str(jax_then))}"
    )


def for_project(uv: Uv, record: Record) -> str | None:
    day = git.day_of_head(uv.project.root)
    if not (jax_then := _older_jax(uv, record, day)):
        return None
    return (
        f"jax {record.packages['jax']} may have removed that. To test with jax {jax_then} and the "
        f"other packages as they were at the project's last commit, pass `--as-of {day}` "
        "after `--`."
    )


def _older_jax(uv: Uv, record: Record, day: datetime.date | None) -> Version | None:
    """Return the newest JAX of that day, if it is older than the one that was tested."""
    if day is None or "jax" not in record.packages:
        return None
    then = uv.pick("jax", as_of=day, goal=f"find the newest JAX of {day}")
    return then if then < Version(record.packages["jax"]) else None
