"""A script that prints what is installed in the test venv, without importing JAX."""

import hashlib
import json
import mmap
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit


def _origins(distribution: metadata.Distribution, name: str) -> dict[str, str]:
    """Return the top-level modules of JAX and of the project's wheel, each with its folder."""
    direct = json.loads(distribution.read_text("direct_url.json") or "{}")
    if name not in ("jax", "jaxlib") and "dir_info" not in direct:
        return {}
    if direct.get("dir_info", {}).get("editable"):
        return {name: unquote(urlsplit(direct["url"]).path)} if name == "jax" else {}
    paths = (
        line.partition(",")[0] for line in (distribution.read_text("RECORD") or "").split("\n")
    )
    modules = {path.partition("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}
    return dict.fromkeys(modules - {"test", "tests", "conftest"}, str(distribution.locate_file("")))


def _local_code(distribution: metadata.Distribution) -> list[str] | None:
    """List the installed modules and packages of a distribution that was built from a folder."""
    if "dir_info" not in json.loads(distribution.read_text("direct_url.json") or "{}"):
        return None
    tops = {file.parts[0] for file in distribution.files or () if file.suffix in (".py", ".so")}
    own = (top for top in sorted(tops) if top != ".." and not top.startswith("__editable__"))
    return [str(Path(str(distribution.locate_file(top))).resolve()) for top in own]


def _build_stamp(library: Path) -> str | None:
    try:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            start = data.find(b"Built on ")
            while start >= 0:
                if stamp := re.match(rb"Built on \w{3} [ -~]+", data[start : start + 120]):
                    return stamp[0].decode()
                start = data.find(b"Built on ", start + 1)
    except (OSError, ValueError):
        pass
    return None


def _name_and_version(distribution: metadata.Distribution) -> dict[str, str]:
    # `distribution.metadata` would parse each package's whole README as an email.
    text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    return dict(reversed(re.findall(r"(?m)^(Name|Version): *(\S+)", text.partition("\n\n")[0])))


def facts() -> dict[str, Any]:
    packages: dict[str, str] = {}
    origins: dict[str, str] = {}
    local: dict[str, list[str]] = {}
    stamp, builds = None, []
    for distribution in metadata.distributions():
        headers = _name_and_version(distribution)
        name = re.sub(r"[-_.]+", "-", headers.get("Name", "")).lower()
        if not name or name in packages:
            continue
        packages[name] = headers.get("Version", "")
        origins |= _origins(distribution, name)
        if (code := _local_code(distribution)) is not None:
            local[name] = code
        if name.startswith(("jaxlib", "libtpu", "jax-cuda", "nvidia-")):
            # RECORD has each file's hash. Its other lines depend on the installer.
            libraries = re.findall(
                r"(?m)^\S+\.(?:so|dylib)\S*$", distribution.read_text("RECORD") or ""
            )
            builds.append((name, packages[name], sorted(libraries)))
        if name in ("libtpu", "libtpu-nightly"):
            stamp = _build_stamp(Path(str(distribution.locate_file("libtpu/libtpu.so"))))
    found = {"python": platform.python_version(), "packages": packages, "origins": origins}
    compiler = hashlib.sha256(repr((sorted(builds), stamp)).encode()).hexdigest()
    return {**found, "local_packages": local, "compiler": compiler, "libtpu_build": stamp}


if __name__ == "__main__":
    print(json.dumps(facts()))
