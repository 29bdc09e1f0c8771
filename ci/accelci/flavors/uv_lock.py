"""Read the versions in a project's uv.lock."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.version import Version

from accelci import config, files
from accelci.errors import UsageError
from accelci.flavors.interpreter import Interpreter
from accelci.flavors.lockfile import Entry

MAX_BYTES = 64 * 2**20


def pins(folder: Path, interpreter: Interpreter) -> dict[str, str]:
    """Map each package from an index to its pin, or to a range if extras or groups disagree."""
    if not (path := folder / "uv.lock").is_file():
        raise UsageError(f"uv-lock is set, but there is no {files.shown(path)}. Run `uv lock`.")
    versions: dict[str, list[Version]] = {}
    try:
        for package in config.read_toml(path, MAX_BYTES)["package"]:
            if "registry" in package["source"] and _applies(package, interpreter):
                versions.setdefault(package["name"], []).append(Version(package["version"]))
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"{files.shown(path)} cannot be read ({error!r}). Run `uv lock`."
        ) from None
    return {
        name: f"=={each[0]}" if len(each) == 1 else f">={min(each).public},<={max(each).public}"
        for name, each in versions.items()
    }


def refuse_other_files(folder: Path, entries: Sequence[Entry], addresses: str) -> None:
    """Fail if a resolved package may have other files than the one in uv.lock.

    uv.lock may have it from an index that only its author's environment named. `addresses` is
    any text that contains the URL of every index in use.
    """
    packages = config.read_toml(folder / "uv.lock", MAX_BYTES)["package"]
    locked: dict[tuple[str, str], set[str]] = {}
    for package in packages:
        given = [*package.get("wheels", ()), package.get("sdist", {})]
        hashes = {file["hash"] for file in given if file.get("hash", "").startswith("sha256:")}
        locked.setdefault((package["name"], package.get("version")), set()).update(hashes)
        registry = package["source"].get("registry", "").rstrip("/").partition("://")[2]
        is_used = any(entry.name == package["name"] for entry in entries)
        if is_used and not hashes and registry not in addresses:
            raise UsageError(
                f"uv.lock has {package['name']} from {package['source']['registry']}, without a "
                "hash. Name that index in [[tool.uv.index]] or extra-indexes."
            )
    for entry in entries:
        hashes = locked.get((entry.name or "", str(entry.version)), set())
        if hashes and entry.hashes and not entry.source and hashes.isdisjoint(entry.hashes):
            raise UsageError(
                f"The index has other files for {entry.name} {entry.version} than uv.lock. If it "
                "is from an index of your own, name that in [[tool.uv.index]] or extra-indexes."
            )


def _applies(package: Mapping[str, Any], interpreter: Interpreter) -> bool:
    markers = package.get("resolution-markers", ())
    # A marker with `extra` in it tells conflicting extras apart, any of which may be chosen.
    return not markers or any(
        "extra" in text or Marker(text).evaluate(dict(interpreter.markers)) for text in markers
    )
