"""Run the processes in which the CPU's compiler completes the lowering level's cost figures."""

import contextlib
import dataclasses
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from accelci import log, process
from accelci.testrun import caches, installed, launch
from accelci.testrun.planning import RunPlan
from accelci_pytest.protocol import Backlog, EstimatorPlan, Figures

_MODULE = "accelci_pytest.simulation.cost.backlog_process"
_PROGRAMS_WORTH_A_PROCESS = 10  # Starting one costs about as much as this many compiles.


class BacklogProcesses:
    """Run one process during the tests, and more afterwards if many programs are still waiting."""

    def __init__(self, plan: RunPlan, contents: installed.Contents, folder: Path) -> None:
        self._plan, self._folder = plan, folder
        cache = caches.figures_folder(plan.cache_dir, contents.compiler, contents.packages["jax"])
        self.for_plugin = EstimatorPlan(str(cache), str(folder / "backlog"))
        self._backlog = Backlog(self.for_plugin.backlog)
        self._log = folder / "output.txt"

    @contextlib.contextmanager
    def beside_the_tests(self) -> Iterator[None]:
        self._backlog.create()
        launch.link_plugin(self._folder)
        with self._started(subprocess.PIPE) as first:
            yield
            assert first.stdin is not None
            first.stdin.close()
            if self._plan.is_verbose and self._left:
                log.info(self._progress())
            with log.progress(self._progress):
                others = len(self._plan.phases[0].lanes) - 1
                self._run(min(self._left // _PROGRAMS_WORTH_A_PROCESS, others))
                first.wait()
                self._go_on_after_crashes()

    def figures(self) -> dict[str, Figures]:
        return self._backlog.finished()

    @property
    def _left(self) -> int:
        return len(self._backlog.waiting())

    def _progress(self) -> str:
        return f"Programs that still wait for their cost figures: {self._left}"

    def _go_on_after_crashes(self) -> None:
        while before := self._left:
            self._run(1)
            if self._left == before:
                cause = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
                log.warning(f"Some cost figures are unknown, since jaxlib fails: {cause}")
                return

    def _run(self, count: int) -> None:
        with contextlib.ExitStack() as stack:
            children = [
                stack.enter_context(self._started(subprocess.DEVNULL)) for _ in range(count)
            ]
            for child in children:
                child.wait()

    @contextlib.contextmanager
    def _started(self, stdin: int) -> Iterator[subprocess.Popen[bytes]]:
        # The figures are cached by the program alone, so no setting of JAX or XLA may reach them.
        env = {n: v for n, v in self._plan.env.items() if not n.startswith(("JAX_", "XLA_"))}
        given = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
        path = os.pathsep.join(str(self._plan.cwd / each) for each in (*given, str(self._folder)))
        env |= {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}
        argv = [str(self._plan.python), "-m", _MODULE, *dataclasses.astuple(self.for_plugin)]
        with (
            self._log.open("ab") as out,
            process.started(
                argv, env=env, cwd=self._folder, stdin=stdin, stdout=out, stderr=out
            ) as child,
        ):
            try:
                yield child
            finally:
                child.kill()  # Nothing needs saving, and XLA would not notice a gentler signal.
