"""Plan a run: each phase's command, and the environments of its workers."""

import dataclasses
import glob
import itertools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from accelci import config, files, log, redact, selection, variables
from accelci.accelerators.interface import Env, PhaseDevices, Target
from accelci.errors import UsageError
from accelci.hardware.confinement import Box
from accelci.testrun import environment, hosts, simulation
from accelci.testrun.options import RunOptions, parse_shard
from accelci_pytest.protocol import FilesSetAside, Handover, PhaseName, SimulationPlan

DEFAULT_ARGS = ("--tb=short", "--maxfail=20")
# xdist's own limit, four for each worker, would end a run before --maxfail does.
MAX_WORKER_RESTARTS = 1000
_WITHOUT_CWD = (
    "-c",
    "import runpy, sys; sys.path = [*filter(None, sys.path)]; "
    "runpy.run_module('pytest', run_name='__main__', alter_sys=True)",
)
_DEBUGGERS = {"--pdb", "--trace"}


class Takeover(NamedTuple):
    """The processes that phase two needs, and what phase one leaves to each."""

    shared: Handover | None
    of_files: Mapping[str, Handover]
    set_aside: FilesSetAside | None  # Lists the files of `of_files`.


@dataclass(frozen=True)
class PhasePlan:
    name: PhaseName
    pytest: tuple[str, ...]  # The command that starts pytest.
    options: tuple[str, ...]
    paths: tuple[str, ...]  # Includes the leading `--` that ends pytest's options.
    env: Env  # Added to the run's environment for pytest's main process.
    lanes: tuple[Env, ...]
    has_workers: bool
    devices: int | None
    chip_nodes: tuple[tuple[str, ...], ...]
    hosts: int = 1  # If more, the one worker starts a process for each of the other hosts.
    host_chips: Box | None = None
    only: Sequence[str] | None = None
    takeover: Takeover | None = None  # Phase two gets one, unless `only` names its tests.

    def argv(self, first: Sequence[str] = (), last: Sequence[str] = ()) -> list[str]:
        # With `only`, other schedulers would regroup the tests, and --maxfail would skip some.
        ours = [] if self.only is None else ["--dist=load", "--maxfail=0"]
        ours.append(f"--numprocesses={len(self.lanes) if self.has_workers else 0}")
        return [*self.pytest, *first, *self.options, *ours, *last, *self.paths]

    def with_at_most(self, workers: int) -> "PhasePlan":
        return dataclasses.replace(self, lanes=self.lanes[: max(workers, 1)])

    def for_only(self, tests: Sequence[str]) -> "PhasePlan":
        chosen = dataclasses.replace(self, only=tests, takeover=None)
        return chosen.with_at_most(len(tests))

    def on_lane(self, lane: int) -> "PhasePlan":
        lanes, nodes = self.lanes[lane : lane + 1], self.chip_nodes[lane : lane + 1]
        return dataclasses.replace(self, lanes=lanes, chip_nodes=nodes)


@dataclass(frozen=True)
class RunPlan:
    target: Target
    python: Path
    cwd: Path
    env: Env
    before_test: tuple[tuple[str, ...], ...]
    phases: tuple[PhasePlan, ...]
    marker: str
    multi_device_tests: tuple[str, ...]
    fresh_paths: tuple[Path, ...]  # Each test file at or below these gets a fresh process.
    shard: tuple[int, int] | None
    test_timeout: float
    auto_multi_device: bool
    simulation: SimulationPlan | None
    xla_cache: bool
    retries: int
    cache_dir: Path
    in_process: bool
    is_debugging: bool
    only_lists: bool
    is_verbose: bool  # pytest prints to our output, and not to a log.
    notes: tuple[str, ...]  # Printed before the run.
    fingerprint_root: Path | None = None  # The project's folder, if the run keeps fingerprints.
    test_helpers: tuple[Path, ...] = ()
    unchanged: tuple[str, ...] = ()  # The ids of the tests to leave out.
    may_use_libtpu: bool = True  # If it is installed.

    @property
    def keeps_cost(self) -> bool:
        return bool(self.simulation and self.simulation.keeps_cost)

    @property
    def shell_env(self) -> Env:
        """Return the environment for someone who debugs by hand, with every device."""
        return {**self.env, **self.phases[-1].lanes[0]}


def make(
    project: config.Project,
    flavor: config.Flavor | None,
    target: Target,
    options: RunOptions,
    python: Path,
    inherited: Env,
) -> RunPlan:
    settings = project.settings
    cwd = project.root / settings.working_directory
    if not cwd.is_dir():
        raise UsageError(f"{project.place('working_directory')}: there is no folder {cwd}.")
    env = environment.for_tests(settings, flavor, target, python, inherited)
    configured = settings.pytest_args, flavor.pytest_args if flavor else ()
    # A flavor may replace the project's choice of tests, but not the one that a suite is named for.
    args = [
        *(selection.narrowed(*configured) if settings.suite else itertools.chain(*configured)),
        *options.pytest_args,
    ]
    # Whatever follows `--` is a path to pytest, so our own options go before it.
    split = args.index("--") if "--" in args else len(args)
    args, paths = args[:split], args[split:]
    _refuse_what_accelci_owns(args)
    every_arg = [*args, *env.get("PYTEST_ADDOPTS", "").split()]
    only_lists = selection.only_lists(every_arg)
    debugging = bool(_DEBUGGERS.intersection(every_arg))
    in_process = only_lists or debugging or "0" in _worker_counts(args)

    # `python -m` would put the sources ahead of the wheel under test.
    pytest = (str(python), *(_WITHOUT_CWD if settings.install == "wheel" else ("-m", "pytest")))
    head = ["-p", "accelci_pytest.plugin", *DEFAULT_ARGS, *_default_paths(project, cwd, args)]
    head += [f"--max-worker-restart={MAX_WORKER_RESTARTS}", *args]

    def phase(name: PhaseName, workers: PhaseDevices) -> PhasePlan:
        flags = {"XLA_FLAGS": env["XLA_FLAGS"]} if "XLA_FLAGS" in env else {}
        platforms = {"JAX_PLATFORMS": env["JAX_PLATFORMS"]}
        lanes = tuple(variables.layered(flags, platforms, lane) for lane in workers.lanes)
        lanes = lanes[:1] if in_process else lanes
        # The controller imports conftests too, and must never open a device.
        controller = {"JAX_PLATFORMS": "cpu", **target.controller}
        # Phase two has a worker as well, so that a crash or a hang costs one test, not the rest.
        whole = PhasePlan(
            name=name,
            pytest=pytest,
            options=tuple(head),
            paths=tuple(paths),
            env=lanes[0] if in_process else controller,
            lanes=lanes,
            has_workers=not in_process,
            devices=workers.devices,
            chip_nodes=workers.chip_nodes,
        )
        return whole if options.only is None else whole.for_only(options.only.get(name, ()))

    slice_hosts = hosts.plan(project, target, options, env, only_lists)
    multi = phase(PhaseName.MULTI, slice_hosts.devices)
    multi = dataclasses.replace(multi, hosts=slice_hosts.processes, host_chips=slice_hosts.chips)
    processes = max(len(target.single.lanes), multi.hosts)
    wanted = simulation.plan(
        project, target.hardware, processes, options, settings.test_timeout, only_lists
    )
    if wanted:
        wanted = dataclasses.replace(wanted, hosts=multi.hosts)
    keeps_fingerprints = settings.fingerprints and wanted is not None and not only_lists
    return RunPlan(
        target=target,
        python=python,
        cwd=cwd,
        env=env,
        before_test=settings.before_test,
        phases=(phase(PhaseName.SINGLE, target.single), multi),
        marker=settings.multi_device_marker,
        multi_device_tests=settings.multi_device_tests,
        fresh_paths=_real_paths(project, "fresh_process_files", cwd),
        shard=parse_shard(options.shard) if options.shard else None,
        test_timeout=settings.test_timeout,
        auto_multi_device=settings.auto_multi_device,
        simulation=wanted,
        xla_cache=settings.cache and options.cache,
        retries=settings.retries,
        cache_dir=project.results_cache,
        in_process=in_process,
        is_debugging=debugging,
        only_lists=only_lists,
        is_verbose=in_process or options.is_verbose(settings),
        notes=(*target.notes, slice_hosts.note) if slice_hosts.note else tuple(target.notes),
        fingerprint_root=project.root if keeps_fingerprints else None,
        test_helpers=_real_paths(project, "test_helpers", cwd) if keeps_fingerprints else (),
    )


def _worker_counts(args: Sequence[str]) -> Iterator[str]:
    for arg, following in zip(args, [*args[1:], ""], strict=False):
        if match := re.fullmatch(r"(?:-n|--numprocesses)=?(\d*|auto|logical)", arg):
            yield match[1] or following


def _refuse_what_accelci_owns(args: Sequence[str]) -> None:
    for count in _worker_counts(args):
        if count not in ("0", "auto", "logical"):
            raise UsageError(
                f"accelci gives each worker its device: use --workers {count}, not -n."
            )
    if any(re.match(r"--junit-?xml(=|$)", arg) for arg in args):
        raise UsageError(
            "Leave out --junitxml: each phase writes its own JUnit file to the artifacts folder, "
            "which the `artifacts` setting moves."
        )


def _default_paths(project: config.Project, cwd: Path, args: Sequence[str]) -> list[str]:
    """Pass the test paths as pytest's `testpaths`, which it drops when the user names paths."""
    paths = project.settings.test_paths
    for path in paths:
        # pytest would only warn, and then collect everything below the working directory.
        if not _matches(path, cwd) and "--pyargs" not in args:
            raise UsageError(f"{project.place('test_paths')}: nothing matches {path!r} in {cwd}.")
    return [f"--rootdir={cwd}", "-o", f"testpaths={shlex.join(paths)}"] if paths else []


def _matches(pattern: str, cwd: Path) -> list[Path]:
    if (cwd / pattern).exists():
        return [cwd / pattern]
    return [cwd / path for path in glob.glob(pattern, root_dir=cwd, recursive=True)]  # noqa: PTH207


def _real_paths(project: config.Project, setting: str, cwd: Path) -> tuple[Path, ...]:
    paths = []
    for pattern in getattr(project.settings, setting):
        if not pattern or not (found := _matches(pattern, cwd)):
            raise UsageError(
                f"{project.place(setting)}: nothing matches {pattern!r} in {cwd}. "
                "Name files or folders, not tests. `**/` stands for any folders."
            )
        paths += found
    return tuple(sorted({path.resolve() for path in paths}))


def show(plan: RunPlan, inherited: Env) -> None:
    changed = {name: value for name, value in plan.env.items() if inherited.get(name) != value}
    changed.pop("PATH", None)
    log.info(f"Folder: {plan.cwd}\nEnvironment: {_assignments(changed)}")
    if wanted := plan.simulation:
        switches = {
            "Compile check": wanted.compile_check,
            "TPU identity": wanted.identity,
            "TPU precision": wanted.precision,
            "Compile only": wanted.compile_only,
            "Fingerprints": plan.fingerprint_root is not None,
        }
        log.info("\n".join(f"{name}: {'on' if on else 'off'}" for name, on in switches.items()))
    for command in plan.before_test:
        log.info(f"Before the tests: {redact.command(command)}")
    if plan.fresh_paths:
        paths = ", ".join(map(files.shown, plan.fresh_paths))
        log.info(f"A fresh process for each test file of: {paths}")
    for phase in plan.phases:
        marks = plan.marker if phase.name is PhaseName.MULTI else f"not {plan.marker}"
        log.info(f"Phase {phase.name} ({marks}): {redact.command(phase.argv())}")
        for number, lane in enumerate(phase.lanes):
            who = f"each of {phase.hosts} hosts" if phase.hosts > 1 else f"worker {number}"
            log.info(f"  {who}: {_assignments(lane)}")


def _assignments(env: Mapping[str, str]) -> str:
    return " ".join(
        f"{name}={'****' if redact.is_secret(name) else shlex.quote(value)}"
        for name, value in sorted(env.items())
    )
