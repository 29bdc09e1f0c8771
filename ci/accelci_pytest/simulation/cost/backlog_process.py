"""Complete the figures of the backlog's programs with the CPU's compiler.

accelci runs the module in a process beside the tests, so that they neither wait for the compiler
nor crash with it. The arguments are the folders of an `EstimatorPlan`. The process ends once its
standard input is closed and the backlog is empty.
"""

import pickle
import select
import signal
import sys

from accelci_pytest.protocol import Backlog, EstimatorPlan, Figures, encode_figures
from accelci_pytest.simulation.cost import figures
from accelci_pytest.simulation.level import CompileSettings
from accelci_pytest.store import SharedStore

_POLL_SECONDS = 0.05
_MAX_SECONDS = 300  # For one program.


def figures_of(code: bytes, settings: CompileSettings) -> Figures:
    from accelci_pytest.simulation.jax_internals import cpu_compiler, operations, signature

    devices, module = len(settings.device_ids), cpu_compiler.parse(code)
    compiled = cpu_compiler.compile_without_code(code, settings)
    of_one_device = module if devices == 1 else compiled.partitioned
    if of_one_device is None:
        found = figures.of_signature(signature.with_shardings(module, devices))
        found = found._replace(unknown=figures.FROM_THE_OPERATIONS)
    else:
        found = figures.of_signature(signature.as_partitioned(module, of_one_device))
        found = figures.with_work(found, operations.count(of_one_device), devices)
    if compiled.temporaries is None:
        found = found._replace(unknown=(*found.unknown, "temporaries"))
    if found.unknown:
        found = found._replace(remarks=(figures.remark_on(compiled.error), *found.remarks))
    return found._replace(temporaries=compiled.temporaries or 0)


def _finish_waiting(backlog: Backlog, store: SharedStore) -> None:
    from accelci_pytest.simulation.jax_internals import contract  # Most warm runs never get here.

    contract.check(contract.FOR_COST)
    for key, program in backlog.take_each():
        signal.alarm(_MAX_SECONDS)  # Without a handler, it ends the process even in native code.
        try:
            found = figures_of(*pickle.loads(program))
        except Exception as error:
            found = figures.unknown(figures.remark_on(error))
        signal.alarm(0)
        backlog.finish(key, found)
        if not found.unknown:  # The cause of a gap may be temporary, such as a full disk.
            store.put(key, encode_figures(found))


def serve(plan: EstimatorPlan) -> None:
    backlog, store = Backlog(plan.backlog), SharedStore(plan.cache)
    is_closed = False
    while not is_closed:
        is_closed = bool(select.select([sys.stdin], [], [], _POLL_SECONDS)[0])
        while backlog.waiting():
            _finish_waiting(backlog, store)


if __name__ == "__main__":
    serve(EstimatorPlan(*sys.argv[1:]))
