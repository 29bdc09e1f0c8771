"""Build the variables that tell libtpu which chips and which peers a process has."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from accelci.errors import UsageError
from accelci.hardware import catalog

Box = tuple[int, int, int]

BOUNDS = "TPU_CHIPS_PER_PROCESS_BOUNDS"
_PARTS_OF_A_HOST: Mapping[int, Box] = {1: (1, 1, 1), 2: (1, 2, 1), 4: (2, 2, 1)}
_FIRST_PORT = 8476  # PyTorch/XLA numbers the ports of a host's processes from here too.

# With bounds alone, libtpu would keep the other hosts' addresses, and the slice's wrap-around.
WITHOUT_PEERS = {
    "TPU_PROCESS_ADDRESSES": "localhost:8471",
    "TPU_PROCESS_PORT": "8471",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "CLOUD_TPU_TASK_ID": "0",
    "TPU_TOPOLOGY_WRAP": "false,false,false",
    "TPU_TOPOLOGY_ALT": "false",
}


def _listed(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))


def volume(bounds: str) -> int:
    return math.prod(map(int, re.findall(r"[0-9]{1,6}", bounds)))


def visible_chips(env: Mapping[str, str], count: int, name: str) -> list[int]:
    text = env.get("TPU_VISIBLE_CHIPS", "").strip()
    entries = [entry.strip() for entry in text.split(",")] if text else list(map(str, range(count)))
    if len(set(entries)) < len(entries) or not set(entries) <= set(map(str, range(count))):
        raise UsageError(
            f"TPU_VISIBLE_CHIPS={text} does not fit a {name}. "
            f"List distinct chips from 0 to {count - 1}, or unset it."
        )
    return list(map(int, entries))


def can_be_confined(chips: int) -> bool:
    return chips in _PARTS_OF_A_HOST


def to_chips(chips: Sequence[int], bounds: str | None = None) -> dict[str, str]:
    """Return the variables that confine a lone process to `chips`, leaving the others free."""
    return {
        "TPU_VISIBLE_CHIPS": _listed(chips),
        BOUNDS: bounds or _listed(_PARTS_OF_A_HOST[len(chips)]),
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "true",
    }


def hosts_in_slice(env: Mapping[str, str]) -> int | None:
    """Count the slice's hosts from GKE's variables. Return None without them, as on a TPU VM."""
    lists = (env.get(name) for name in ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"))
    counts = [len({a.partition(":")[0] for a in text.split(",")}) for text in lists if text]
    if bounds := env.get("TPU_HOST_BOUNDS"):
        counts.append(volume(bounds))
    return max(counts, default=1 if env.get("TPU_SKIP_MDS_QUERY") else None)


@dataclass(frozen=True)
class ProcessGrid:
    """The division of a slice into equal boxes of chips, one for each process of a JAX job."""

    tpu: catalog.TpuType
    addresses: Sequence[str]  # The hosts, in the order of their worker numbers.
    processes_per_host: int
    host_chips: Sequence[int]

    @classmethod
    def over(
        cls,
        tpu: catalog.TpuType,
        addresses: Sequence[str],
        processes_per_host: int,
        place: str,
        host_chips: Sequence[int] = (),
    ) -> "ProcessGrid":
        hosts = len(addresses)
        if hosts not in (tpu.fewest_hosts, tpu.chips // catalog.CHIPS_PER_SLICE_HOST):
            raise UsageError(
                f"{place}: a {tpu.name} does not have {hosts} hosts. Give the cluster all "
                f"{tpu.fewest_hosts} of its hosts, or set its `tpu` to the slice that they are."
            )
        if (chips := tpu.chips // hosts) % processes_per_host:
            fitting = ", ".join(str(n) for n in range(1, chips + 1) if chips % n == 0)
            raise UsageError(
                f"{place}: {processes_per_host} processes cannot share a host's {chips} chips "
                f"evenly. These numbers of processes can: {fitting}."
            )
        return cls(tpu, addresses, processes_per_host, host_chips or range(chips))

    @property
    def _slice_shape(self) -> Box:
        x, y, z = (*self.tpu.topology, 1)[:3]
        return x, y, z

    @property
    def box(self) -> Box:
        """Return the shape of one process's chips."""
        chips = len(self.host_chips) // self.processes_per_host
        return _PARTS_OF_A_HOST.get(chips, self._slice_shape)

    def variables(self, rank: int) -> dict[str, str]:
        if self.processes_per_host == 1:  # The host's own variables or metadata suffice.
            return {}
        shape = self._slice_shape
        if (self.tpu.name, len(self.addresses)) == ("v5e-8", 1):
            shape = (4, 2, 1)  # The layout that JAX's own tests find on such a host.
        count, place = math.prod(self.box), rank % self.processes_per_host
        ports = range(_FIRST_PORT, _FIRST_PORT + self.processes_per_host)
        hosts = ["localhost"] if len(self.addresses) == 1 else self.addresses
        return {
            **to_chips(self.host_chips[place * count : (place + 1) * count]),
            "TPU_PROCESS_BOUNDS": _listed([a // b for a, b in zip(shape, self.box, strict=True)]),
            "TPU_PROCESS_ADDRESSES": ",".join(f"{host}:{port}" for host in hosts for port in ports),
            "TPU_PROCESS_PORT": str(ports[place]),
            "CLOUD_TPU_TASK_ID": str(rank),
        }
