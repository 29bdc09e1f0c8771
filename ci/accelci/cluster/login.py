"""Write what a login needs: ssh config, hostfiles and entries in a hosts file."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci import files, log
from accelci.cluster.nodes import Node, is_address
from accelci.config.cluster import Cluster
from accelci.errors import UsageError


@dataclass(frozen=True)
class Login:
    key: Path | None
    known_hosts: Path | None  # If set, unknown host keys are refused.
    own_config: Path | None


def given_file(root: Path, text: str, place: str) -> Path:
    path = root / os.path.expanduser(os.path.expandvars(text))  # noqa: PTH111
    if not path.is_file():
        hint = "Set the variable in it" if "$" in str(path) else "Create it, or correct the path"
        raise UsageError(f"{place}: there is no file {path}. {hint}.")
    return path


def find(root: Path, cluster: Cluster, place: str) -> Login:
    def file(text: str | None, key: str) -> Path | None:
        return None if text is None else given_file(root, text, f"{place}.{key}")

    key, usual_config = file(cluster.key, "key"), Path.home() / ".ssh/config"
    if key and b"PRIVATE KEY" not in key.read_bytes()[:200]:
        raise UsageError(f"{place}.key: {key} is not a private key. Name the file without .pub.")
    if key and key.stat().st_uid == os.getuid() and key.stat().st_mode & 0o077:
        raise UsageError(f"ssh refuses a key that others can read. Run `chmod 600` on {key}.")
    own_config = file(cluster.ssh_config, "ssh-config")
    if own_config is None and usual_config.is_file():
        own_config = usual_config
    return Login(key, file(cluster.known_hosts, "known-hosts"), own_config)


def _quoted(path: Path, expands: bool = True) -> str:
    text = re.sub(r'["\\]', r"\\\g<0>", str(path.absolute()))
    if "\n" in text:
        raise UsageError(f"ssh cannot use the path {text!r}. Choose one without a line break.")
    return f'"{text.replace("%", "%%") if expands else text}"'


def trusted_files(login: Login, folder: Path) -> list[Path]:
    """List the files of trusted host keys. ssh adds a new host to the first."""
    if login.known_hosts:
        return [login.known_hosts]
    return [folder / "known_hosts", Path.home() / ".ssh/known_hosts"]


def ssh_config(nodes: Sequence[Node], login: Login, folder: Path) -> str:
    lines = []
    for node in nodes:
        address = node.address if node.address != node.name else None
        options = {"HostName": address, "User": node.user, "Port": node.port}
        lines += [f"Host {node.name}", *(f"  {k} {v}" for k, v in options.items() if v)]
    lines += [
        f"Host {' '.join(node.name for node in nodes)}",
        f"  StrictHostKeyChecking {'yes' if login.known_hosts else 'accept-new'}",
        f"  UserKnownHostsFile {' '.join(map(_quoted, trusted_files(login, folder)))}",
        "  UpdateHostKeys no",
    ]
    if login.key:
        lines += [f"  IdentityFile {_quoted(login.key)}", "  IdentitiesOnly yes"]
    if login.own_config:  # Last, since ssh takes the first value that it reads.
        lines += ["Host *", f"  Include {_quoted(login.own_config, expands=False)}"]
    return "\n".join(lines) + "\n"


def write_files(nodes: Sequence[Node], login: Login, folder: Path) -> None:
    users = "".join(
        f"{node.user}@{node.name}\n" if node.user else f"{node.name}\n" for node in nodes
    )
    files.write_text(folder / "ssh_config", ssh_config(nodes, login, folder))
    files.write_text(folder / "hostfile", users)
    files.write_text(folder / "hostfile_mpi", "".join(f"{node.name}\n" for node in nodes))
    if login.known_hosts is None:  # Forget the host keys that an earlier run accepted.
        files.write_text(folder / "known_hosts", "")


def with_entries(text: str, nodes: Sequence[Node]) -> str:
    """Return a hosts file in which each node's name has its address and no other."""
    wanted = {node.name: node.address for node in nodes}
    absent, lines = dict(wanted), []
    for line in text.splitlines(keepends=True):
        entry, mark, comment = line.partition("#")
        address, *names = entry.removeprefix("\ufeff").split() or [""]
        kept = [name for name in names if wanted.get(name.lower(), address) == address]
        for name in kept:
            absent.pop(name.lower(), None)
        if kept == names:
            lines.append(line.removesuffix("\n") + "\n")
        elif kept:
            lines.append(" ".join([address, *kept, mark + comment]).rstrip() + "\n")
    return "".join(lines) + "".join(f"{address} {name}\n" for name, address in absent.items())


def add_entries(path: Path, nodes: Sequence[Node]) -> None:
    named = [n for n in nodes if is_address(n.address) and n.name != n.address.replace(":", "_")]
    if not named:
        raise UsageError("No host has both a name and an address. List them as `ADDRESS NAME`.")
    before = path.read_bytes() if path.exists() else b""
    after = with_entries(before.decode(errors="surrogateescape"), named)
    if after.encode(errors="surrogateescape") == before:
        log.info(f"{path} is up to date.")
        return
    try:  # The file is written in place, since a container's /etc/hosts is a mount.
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
            file.write(after.encode(errors="surrogateescape"))
            file.truncate()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name a file you own.") from None
    log.info(f"Updated {path}.")
