"""Estimate a program's cost in a test's process, or leave it to the backlog process."""

import dataclasses
import hashlib
from pickle import dumps  # A test may replace `pickle.dumps`.
from typing import TYPE_CHECKING

from accelci_pytest.protocol import Backlog, EstimatorPlan, Figures, decode_figures, encode_figures
from accelci_pytest.simulation.cost import figures
from accelci_pytest.simulation.level import CompileSettings, Estimate, Submission
from accelci_pytest.store import SharedStore

if TYPE_CHECKING:
    from accelci_pytest.simulation.jax_internals.signature import Signature

_FIGURES_FORMAT = 2  # Part of the cache key. Raise it when the way to find a figure changes.
# If all values of a program take less than this together, its temporaries are not worth a compile.
_SMALL_BYTES = 2**20
_NOT_FINISHED = "the CPU's compiler crashed or did not finish"


class Estimator:
    def __init__(self, plan: EstimatorPlan) -> None:
        self._store, self._backlog = SharedStore(plan.cache), Backlog(plan.backlog)

    def estimate(self, program: Submission, signature: "Signature") -> Estimate:
        try:
            return self._estimate(program, signature)
        except Exception as error:  # A figure is never a reason for a test to fail.
            return Estimate(_without_compiler(program, signature, figures.remark_on(error)))

    def _estimate(self, program: Submission, signature: "Signature") -> Estimate:
        from accelci_pytest.simulation.jax_internals import lowering

        settings = _for_the_cpu(program.settings)
        key = hashlib.sha256(f"{_FIGURES_FORMAT} {program.key} {settings}".encode()).hexdigest()
        if stored := self._store.get(key):
            return Estimate(decode_figures(stored))
        if len(settings.device_ids) == 1 and (small := _figures_if_small(program, signature)):
            self._store.put(key, encode_figures(small))
            return Estimate(small)
        if not self._backlog.has(key):
            self._backlog.add(key, dumps((lowering.bytecode_of(program.module), settings)))
        return Estimate(_without_compiler(program, signature, _NOT_FINISHED), backlog_key=key)


def _without_compiler(program: Submission, signature: "Signature", remark: str) -> Figures:
    if len(program.settings.device_ids) > 1:  # The partitioner decides the size of each shard.
        return figures.unknown(remark)
    lacking = (*figures.FROM_THE_OPERATIONS, "temporaries")
    return figures.of_signature(signature)._replace(unknown=lacking, remarks=(remark,))


def _for_the_cpu(settings: CompileSettings) -> CompileSettings:
    # The order of the devices changes no figure, and the CPU refuses libtpu's options.
    ids = tuple(range(len(settings.device_ids)))
    return dataclasses.replace(settings, device_ids=ids, overrides=(), effort=None)


def _figures_if_small(program: Submission, signature: "Signature") -> Figures | None:
    from accelci_pytest.simulation.jax_internals import operations

    room = _SMALL_BYTES - sum(argument.whole_size for argument in signature[0])
    if room <= 0 or (work := operations.count(program.module)).bytes_of_values >= room:
        return None
    return figures.with_work(figures.of_signature(signature), work, devices=1)
