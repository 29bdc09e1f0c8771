"""Suggest an older JAX when a dependency from before the installed JAX fails to import."""

from packaging.version import Version

from accelci.config.values import toml_line
from accelci.flavors import optional
from accelci.flavors.uv import Uv
from accelci.records.model import Record


def advice(uv: Uv, record: Record, module: str) -> str | None:
    packages = record.packages
    names = [name for name in packages if optional.provide([name], module)] or [
        name for name in packages if optional.provide([name], module, by_prefix=True)
    ]
    if len(names) != 1 or "jax" not in packages:
        return None
    name, version = names[0], Version(packages[names[0]])
    if (day := uv.release_date(name, version)) is None:
        return None
    jax_then = uv.pick("jax", as_of=day, goal=f"find the newest JAX of {day}")
    if jax_then >= Version(packages["jax"]):
        return None
    flavor = f"jax-{jax_then}".replace(".", "_")
    key = f"flavors.{flavor}.jax"
    return (
        f"{name} {version} came out before jax {packages['jax']}, and may not support it. To test "
        f"with the JAX of its day, run `nox -s {record.accelerator}_tests-{flavor}`. "
        f"{uv.project.where_to_put(key)}:\n{toml_line(key, str(jax_then))}"
    )
