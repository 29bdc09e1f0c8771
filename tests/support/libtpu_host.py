"""The real libtpu on a made-up host, in private mount and network namespaces.

libtpu gets as far as opening its chips, which are empty files. strace shows which it opens.
"""

import json
import os
import re
import subprocess
from dataclasses import dataclass

from support.scratch import missing, need

# libtpu wants /dev/accelN to be a character device whose minor number is N.
ACCEL_NODES = {3: "null", 5: "zero", 7: "full", 8: "random"}
_ENTER = """
set -e
root=$1; shift
mount --rbind /sys/devices/system "$root/sys/devices/system"
for pair in $NODES; do
  [ ! -e "$root/dev/${pair%=*}" ] || mount --bind "/dev/${pair#*=}" "$root/dev/${pair%=*}"
done
mount --rbind "$root/sys" /sys
mount --rbind "$root/dev" /dev
mount --bind "$root/tmp" /tmp
cd /tmp
exec "$@"
"""
# Each process starts its own libtpu, but they share the time that JAX takes to import.
_START_EACH = """
import json, os, sys, jax
for number, variables in enumerate(json.loads(sys.argv[1])):
    if not os.fork():
        os.dup2(os.open(f"log-{number}", os.O_WRONLY | os.O_CREAT), 2)
        os.environ.update(variables)
        try:
            jax.devices("tpu")
        except RuntimeError as error:
            print(error, file=sys.stderr, flush=True)
        os._exit(0)
    os.wait()
"""


@dataclass
class Start:
    """What libtpu did in one process."""

    opened: set[str]
    log: str

    def flag(self, name):
        found = re.search(rf"argv\[\d+\]: '--deepsea_{name}=(.*)'", self.log)
        return found and found[1]

    @property
    def refused_the_count(self):
        return "does not match the topology" in self.log


def start(python, root, env, lanes):
    """Start libtpu once for each lane's variables, on top of `env`."""
    need("unshare", "strace")
    if subprocess.run(["unshare", "-rmn", "true"], capture_output=True).returncode:
        missing("user namespaces")
    for folder in ("tmp", "sys/devices/system"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    nodes = {name: name for name in ("null", "zero", "urandom")}
    for name in nodes:
        (root / "dev" / name).touch()
    nodes |= {f"accel{number}": name for number, name in ACCEL_NODES.items()}
    env = {
        **env,
        "PATH": os.environ["PATH"],
        "NODES": " ".join(f"{ours}={real}" for ours, real in nodes.items()),
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_STDERR_LOG_LEVEL": "0",
    }
    argv = ["unshare", "-rmn", "sh", "-c", _ENTER, "sh", root]
    argv += ["strace", "-f", "--seccomp-bpf", "-e", "trace=openat", "-o", "trace"]
    argv += [python, "-W", "ignore", "-c", _START_EACH, json.dumps(lanes)]
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    traces = re.split(r'"log-\d+"', (root / "tmp/trace").read_text())[1:]
    return [
        Start(
            set(re.findall(r'"/(dev/(?:vfio/|accel)\d+)"', trace)),
            (root / f"tmp/log-{number}").read_text(errors="replace"),
        )
        for number, trace in enumerate(traces)
    ]
