"""Put the lowering level's cost figures together from their sources."""

from collections import Counter
from typing import TYPE_CHECKING

from accelci_pytest.protocol import Figures
from accelci_pytest.simulation.findings import as_reason

if TYPE_CHECKING:
    from accelci_pytest.simulation.jax_internals.operations import Work
    from accelci_pytest.simulation.jax_internals.signature import Signature

_FROM_THE_SIGNATURE = ("hbm", "arguments", "results", "donated")
FROM_THE_OPERATIONS = ("flops", "bytes_moved", "collectives")


def unknown(remark: str) -> Figures:
    every = (*_FROM_THE_SIGNATURE, *FROM_THE_OPERATIONS, "temporaries")
    return Figures(unknown=every, remarks=(remark,))


def remark_on(error: Exception) -> str:
    return as_reason(f"jaxlib could not compile it: {type(error).__name__}: {error}")


def of_signature(signature: "Signature") -> Figures:
    inputs, outputs = signature
    given = [value for value in inputs if value.memory_kind == "device"]
    returned = [value for value in outputs if value.memory_kind == "device"]
    # XLA gives a donated buffer only to a result of the same size.
    offered = Counter(value.shard_size for value in given if value.is_donated)
    donated = sum((offered & Counter(value.shard_size for value in returned)).elements())
    arguments = sum(value.shard_size for value in given)
    results = sum(value.shard_size for value in returned)
    hbm = arguments + results - donated
    return Figures(hbm, arguments=arguments, results=results, donated=donated)


def with_work(figures: Figures, work: "Work", devices: int) -> Figures:
    kinds = sorted(+work.collective_runs) if devices > 1 else []  # One device sends nothing.
    return figures._replace(
        flops=work.flops,
        bytes_moved=work.bytes_moved,
        collectives=tuple((k, work.collective_runs[k], work.collective_bytes[k]) for k in kinds),
        remarks=tuple(sorted(work.remarks)),
    )
