"""Pack the archives that are sent to each host: the working tree, and a venv."""

import io
import re
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path

import accelci_pytest
from accelci import git
from accelci.config.cluster import Cluster
from accelci.errors import UsageError

PLUGIN_FOLDER = "plugin"  # Holds accelci_pytest, within the run's folder on each host.
_NOT_OF_THE_VENV = re.compile(
    r"pyvenv\.cfg|lib64|bytecode|bin/(python[\d.t]*|(de)?activate.*|pydoc.*)|.*/__pycache__"
)


def _below(path: Path) -> Iterator[Path]:
    yield path
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _below(child)


def tree_files(root: Path, cluster: Cluster, place: str, excluded: Collection[Path]) -> list[Path]:
    """List the files that git does not ignore, and the outputs that `deploy` names."""
    paths = git.unignored_files(root)
    for pattern in cluster.deploy:
        try:
            found = [root] if Path(pattern) == Path() else list(root.glob(pattern))
        except ValueError as error:
            raise UsageError(f"{place}.deploy: {pattern!r}: {error}.") from None
        if not found:
            raise UsageError(f"{place}.deploy: nothing matches {pattern!r}. Build it first.")
        paths += [path for match in found for path in _below(match)]
    left_out = {path.resolve() for path in excluded}
    return [
        path
        for path in sorted(set(paths))
        if (path.is_symlink() or path.is_file() or path.is_dir())
        and left_out.isdisjoint([path, *path.parents])
    ]


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mtime = int(member.mtime)  # A fractional time would add a pax header to each file.
    return member


def write_tree(root: Path, paths: Collection[Path], target: Path, with_plugin: bool) -> None:
    plugin = Path(accelci_pytest.__file__).parent
    with tarfile.open(target, "w") as archive:
        for path in paths:
            archive.add(path, f"tree/{path.relative_to(root)}", recursive=False, filter=_anonymous)
        if not with_plugin:
            return
        for path in sorted(plugin.rglob("*.py")):
            if (name := path.relative_to(plugin)).parts[0] != "simulation":
                archive.add(
                    path.resolve(), f"{PLUGIN_FOLDER}/{plugin.name}/{name}", filter=_anonymous
                )


def write_venv(venv: Path, target: Path) -> None:
    """Pack a venv's installed files, so that hosts need no index and all get the same ones."""

    def wanted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        name = member.name.removeprefix("venv/")
        is_script = name.startswith("bin/") and member.isfile() and _is_script(venv / name)
        return None if is_script or _NOT_OF_THE_VENV.fullmatch(name) else _anonymous(member)

    with tarfile.open(target, "w") as archive:
        archive.add(venv, "venv", filter=wanted)
        for path in filter(_is_script, sorted((venv / "bin").iterdir())):
            # The shebang names the local Python. For a long or odd path, it takes three lines.
            start = rb"\A#!(/bin/sh\n'''exec' .*\n' '''|.*python.*)\n"
            data = re.sub(start, b"#!/usr/bin/env python\n", path.read_bytes())
            member = tarfile.TarInfo(f"venv/bin/{path.name}")
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))


def _is_script(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"#!"
