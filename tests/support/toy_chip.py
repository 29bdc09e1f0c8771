"""A JAX plugin that stands in for a TPU's chips. It computes on the CPU, and is no libtpu.

Like a real chip, each device node of the made-up host serves one process at a time.
"""

from support import sysfs


def add_to(scratch, chips):
    """Give the scratch project's host this many chips, and note each opening in opened.txt."""
    sysfs.add_tpu(scratch.root / "sysroot", "v5e", chips)
    plugins = scratch.root.parent / "toy-chip/jax_plugins"
    plugins.mkdir(parents=True)
    (plugins / "toy_chip.py").write_text(_PLUGIN)
    scratch.env["PYTHONPATH"] = str(plugins.parent)


def openers(scratch):
    """List the chip and the program for each time that a chip was opened."""
    path = scratch.root / "opened.txt"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


_PLUGIN = """
import fcntl, os, pathlib, sys
from jax._src import xla_bridge
from jax._src.lib import xla_client

HOST = pathlib.Path(os.environ["ACCELCI_SYSROOT"])
_open = []

def _client():
    visible = os.environ.get("TPU_VISIBLE_CHIPS")
    for chip in visible.split(",") if visible else [p.name for p in HOST.glob("dev/vfio/[0-9]")]:
        node = open(HOST / "dev/vfio" / chip)
        try:
            fcntl.flock(node, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(f"chip {chip} is in use") from None
        _open.append(node)
        program = "worker" if "xdist" in sys.modules else pathlib.Path(sys.argv[0]).stem
        with open(HOST.parent / "opened.txt", "a") as log:
            print(chip, program, file=log)
    xla_client.Device.platform = "tpu"
    return xla_client.make_cpu_client(num_devices=len(_open))

def initialize():
    if os.environ.get("JAX_PLATFORMS") == "cpu":  # A simulation has chips of its own.
        return
    xla_bridge.register_backend_factory("tpu", _client, priority=300, fail_quietly=False)
"""
