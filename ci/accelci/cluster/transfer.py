"""This module sends archives to every host, and fetches the results."""

import re
import shlex
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from accelci import log
from accelci.cluster.hosts import Host, Hosts
from accelci.errors import Unavailable

_DESCRIBE = (
    "import platform, sys; "
    "print('%d.%d' % sys.version_info[:2] + 't' * ('t' in sys.abiflags), "
    "sys.platform + '-' + platform.machine())"
)


@dataclass(frozen=True)
class Venv:
    folder: Path
    python: str  # This is a version such as 3.12.
    platform: str


def send(hosts: Hosts, goal: str, archive: Path, before: str = "") -> None:
    commands = {
        host.index: f"cd {shlex.quote(host.folder)} || exit; {before}tar -xf -"
        for host in hosts.all
    }
    with log.progress(lambda: f"sending {archive.stat().st_size >> 20} MiB to each host"):
        _, problems = hosts.each(goal, commands, hosts.cluster.transfer_timeout, archive)
    if problems:
        raise Unavailable("\n".join(problems))


def send_venv(hosts: Hosts, venv: Venv, archive: Path) -> None:
    given = hosts.cluster.remote_python
    names = shlex.join([given] if given else [f"python{venv.python}", "python3"])
    wanted = f"{venv.python} {venv.platform}"
    complaint = f"it has no Python {wanted} among {names}. Install it, or set remote-python."
    find_python = (
        f"found=; for python in {names}; do "
        f'[ "$("$python" -c {shlex.quote(_DESCRIBE)} 2>/dev/null)" = {shlex.quote(wanted)} ] && '
        "found=$python && break; done; "
        f'[ -n "$found" ] || {{ echo {shlex.quote(complaint)} >&2; exit 1; }}; '
        '"$found" -m venv --without-pip venv </dev/null >&2 && '
    )
    send(hosts, "make the venv", archive, find_python)


def _as_glob(pattern: str) -> str:
    parts = re.split(r"(\*|\?|\[[\w-]+\])", pattern)
    return "".join(part if n % 2 else shlex.quote(part) for n, part in enumerate(parts) if part)


def collect(hosts: Hosts, folder: Path, seconds: float) -> list[str]:
    """Fetch each host's results into its own folder, and return what could not be fetched."""
    globs = " ".join(f"tree/{_as_glob(pattern)}" for pattern in hosts.cluster.collect)
    commands = {
        host.index: f"cd {shlex.quote(host.folder)} || exit; set -- results; for path in {globs}; "
        # tar exits with 1 for a file that changed while it was read.
        'do [ ! -e "$path" ] || set -- "$@" "$path"; done; tar -chf - "$@"; [ $? -le 1 ]'
        for host in hosts.all
    }
    archives, problems = hosts.each("collect the results", commands, seconds)
    for index, archive in archives.items():
        host = hosts.all[index]
        try:  # What did arrive is kept, also from a host that had a problem.
            _unpack(archive, folder_of(host, folder))
        except (tarfile.TarError, KeyError, OSError) as error:
            if not any(f" on {host.name}: " in problem for problem in problems):
                problems.append(f"Cannot unpack the results of {host.name}: {error}.")
    for pattern in hosts.cluster.collect:
        if not any(folder.glob(f"hosts/*/tree/{pattern}")):
            log.warning(f"collect: nothing matched {pattern!r} on any host.")
    return problems


def folder_of(host: Host, artifacts: Path) -> Path:
    return artifacts / "hosts" / host.name


def _unpack(archive: Path, folder: Path) -> None:
    """Unpack only plain files, and only below the folder, whatever the host sent."""
    with tarfile.open(archive, "r:") as members:
        for member in members:
            parts = PurePosixPath(member.name.lstrip("/").removeprefix("results/")).parts
            if parts and ".." not in parts and (member.isfile() or member.islnk()):
                source, path = members.extractfile(member), folder.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                if source:
                    with path.open("wb") as file:
                        shutil.copyfileobj(source, file)
