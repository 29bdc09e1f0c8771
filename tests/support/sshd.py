"""Real OpenSSH servers on loopback addresses, each with a home and a /tmp of its own."""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.scratch import missing, need, wait_for


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


def processes_naming(text):
    """Return the processes that have the text in their command line or environment."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (folder / "cmdline").read_bytes()
            if str(text).encode() in command + (folder / "environ").read_bytes():
                found[int(folder.name)] = command[:200]
    return found


class Servers(contextlib.ExitStack):
    def __init__(self, count):
        super().__init__()
        if sys.platform != "linux":
            pytest.skip("only Linux answers on all of 127.0.0.0/8")
        need("ssh", "ssh-keygen", "flock", "git")
        self._sshd = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin") or missing("sshd")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.addresses = [f"127.0.1.{number + 1}" for number in range(count)]
        self.user = getpass.getuser()
        self.key = make_key(self.folder / "key")
        with socket.socket() as probe:
            probe.bind((self.addresses[0], 0))
            self.port = probe.getsockname()[1]
        self.known_hosts = self.folder / "known_hosts"
        self.programs = self.folder / "bin"  # First on the servers' PATH.
        self.programs.mkdir()
        self.listeners = [self._start(address) for address in self.addresses]
        for address in self.addresses:
            wait_for(lambda address=address: self._answers(address))

    def _start(self, address):
        home = self.home(address)
        home.mkdir(parents=True)
        host_key = make_key(self.folder / f"host-{address}")
        with self.known_hosts.open("a") as known:
            known.write(f"[{address}]:{self.port} {Path(f'{host_key}.pub').read_text()}")
        options = {
            "ListenAddress": f"{address}:{self.port}",
            "HostKey": host_key,
            "AuthorizedKeysFile": f"{self.key}.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "no",
            "PasswordAuthentication": "no",
            "PermitUserRC": "no",
            "SetEnv": f"HOME={home} TMPDIR={home} PATH={self.programs}:/usr/local/bin:{os.defpath}",
        }
        argv = [self._sshd, "-D", "-e", "-f", os.devnull]
        argv += [f"-o{key} {value}" for key, value in options.items()]
        with (self.folder / "sshd.log").open("a") as log:
            server = self.enter_context(subprocess.Popen(argv, stderr=log))
        self.callback(server.terminate)
        return server

    def _answers(self, address):
        with socket.socket() as client:
            return client.connect_ex((address, self.port)) == 0

    def home(self, address):
        return self.folder / "h" / address

    @property
    def login(self):
        return (
            f"user = '{self.user}'\nport = {self.port}\nkey = '{self.key}'\n"
            f"known-hosts = '{self.known_hosts}'\n"
        )

    @property
    def table(self):
        return f"[clusters.c]\nprovider = 'ssh'\nhosts = {self.addresses}\n{self.login}"

    def install(self, name, script):
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def leftovers(self):
        homes = self.folder / "h"
        listeners = {server.pid for server in self.listeners}
        found = processes_naming(f"HOME={self.folder}")  # accelci and its ssh clients too.
        running = [command for pid, command in found.items() if pid not in listeners]
        return running + list(homes.glob("*/accelci-nodes-*/accelci-run-*"))

    def assert_clean(self, seconds=15):
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.leftovers(), seconds)
        assert not self.leftovers()
