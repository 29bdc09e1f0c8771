"""Send archives to every host, and fetch the results."""

import os
import re
import secrets
import shlex
import tarfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from accelci import log
from accelci.cluster.hosts import Host, Hosts
from accelci.errors import Unavailable
from accelci.records.artifacts import Artifacts

# GitHub kills a cancelled job after 10 s, and the machines must be given back first.
CANCEL_SECONDS, _CANCEL_BYTES = 1.5, 4 * 2**20
_MAX_NAMED = 10
_DESCRIBE = (
    "import platform, sys; "
    "print('%d.%d' % sys.version_info[:2] + 't' * ('t' in sys.abiflags), "
    "sys.platform + '-' + platform.machine())"
)


@dataclass(frozen=True)
class Venv:
    folder: Path
    python_version: str  # Such as 3.12.
    platform: str


def send(hosts: Hosts, goal: str, archive: Path, before: str = "") -> None:
    commands = {
        host.index: f"cd {shlex.quote(host.folder)} || exit; {before}tar -xf -"
        for host in hosts.all
    }
    with log.progress(lambda: f"sending {archive.stat().st_size >> 20} MiB to each host"):
        _, problems = hosts.each(goal, commands, hosts.cluster.transfer_timeout, archive)
    if problems:
        raise Unavailable("\n".join(problems.values()))


def send_venv(hosts: Hosts, venv: Venv, archive: Path) -> None:
    given = hosts.cluster.remote_python
    names = shlex.join([given] if given else [f"python{venv.python_version}", "python3"])
    wanted = f"{venv.python_version} {venv.platform}"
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


def collect(hosts: Hosts, artifacts: Artifacts, is_cancelled: bool) -> list[str]:
    """Fetch each host's results into its own folder, and return what could not be fetched."""
    seconds = CANCEL_SECONDS if is_cancelled else hosts.cluster.transfer_timeout
    redact_deadline = time.monotonic() + 2 * CANCEL_SECONDS
    patterns = hosts.cluster.collect
    lost: list[str] = []
    names: set[tuple[int, PurePosixPath]] = set()

    def keep(host: Host, name: PurePosixPath, source: IO[bytes]) -> None:
        if (host.index, name) in names:  # Several patterns may match one file.
            return
        names.add((host.index, name))
        size = source.seek(0, os.SEEK_END)
        source.seek(0)
        if is_cancelled and (size > _CANCEL_BYTES or time.monotonic() > redact_deadline):
            lost.append(f"There was no time to redact {name} of {host.name}.")
            return
        try:
            artifacts.add(folder_of(host) / str(name).removeprefix("results/"), source)
        except OSError as error:
            lost.append(f"Cannot keep {name} of {host.name}: {error.strerror}.")

    paths = " ".join(["./results", *(f"./tree/{_as_glob(pattern)}" for pattern in patterns)])
    problems = fetch(hosts, hosts.all, "collect the results", paths, seconds, keep)
    for pattern in patterns:
        if not any(artifacts.folder.glob(f"hosts/*/tree/{pattern}")):
            log.warning(f"collect: nothing matched {pattern!r} on any host.")
    return problems + lost[:_MAX_NAMED]


def folder_of(host: Host) -> PurePosixPath:
    """Return a host's folder within the artifacts."""
    return PurePosixPath("hosts", host.name)


def fetch(
    hosts: Hosts,
    senders: Sequence[Host],
    goal: str,
    paths: str,
    seconds: float,
    keep: Callable[[Host, PurePosixPath, IO[bytes]], None],
) -> list[str]:
    """Hand `keep` each file at or below the paths, which are shell words. Return the problems."""
    start = f"accelci-archive-{secrets.token_hex(4)}"  # Skips what the login shell prints.
    script = shlex.quote(Path(__file__).with_name("pack.sh").read_text())
    # The login shell may be one that refuses a glob without a match.
    pack = shlex.quote(
        f'FOLLOWED=$PWD/{start} PACK={script}; export FOLLOWED PACK; exec sh -c "$PACK" sh {paths}'
    )
    commands = {
        host.index: f"cd {shlex.quote(host.folder)} || exit; echo {start}; exec sh -c {pack}"
        for host in senders
    }
    outputs, problems = hosts.each(goal, commands, seconds)
    for index, output in outputs.items():
        host = hosts.all[index]
        try:  # What did arrive is kept, also from a host that had a problem.
            for name, source in _files_in(output, start):
                keep(host, name, source)
        except (tarfile.TarError, KeyError, OSError) as error:
            problems.setdefault(index, f"Cannot {goal} on {host.name}: {error}.")
    return list(problems.values())


def _files_in(output: Path, start: str) -> Iterator[tuple[PurePosixPath, IO[bytes]]]:
    """Yield only plain files, with names that stay below a folder, whatever the host sent."""
    with output.open("rb") as file:
        if not any(line.endswith(f"{start}\n".encode()) for line in file):
            raise tarfile.ReadError("its login did not run the command")
        if output.stat().st_size - file.tell() < tarfile.BLOCKSIZE:  # There was no file to send.
            return
        with tarfile.open(fileobj=file, mode="r:", ignore_zeros=True) as members:
            for member in members:
                name = PurePosixPath(member.name.lstrip("/"))
                if name.parts and ".." not in name.parts and (member.isfile() or member.islnk()):
                    if source := members.extractfile(member):
                        yield name, source
