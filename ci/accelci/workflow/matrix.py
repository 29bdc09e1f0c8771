"""Make the job matrix from config."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from accelci import config
from accelci.accelerators import ACCELERATORS, TPU, Accelerator
from accelci.ci_providers.interface import MAX_JOBS, MatrixJob
from accelci.config.ci import Runner
from accelci.config.types import CI_EVENTS
from accelci.errors import UsageError, suggestion
from accelci.hardware import catalog

HOSTED_RUNNER = "ubuntu-latest"
T = TypeVar("T")


@dataclass(frozen=True)
class MatrixEntry:
    """A job with its runner and events, which the workflow file does not need."""

    job: MatrixJob
    runner: Runner
    events: frozenset[str]


def _coordinates(job: MatrixJob) -> dict[str, str]:
    """Return what `exclude` and `job-name` can refer to."""
    return {
        "flavor": job.flavor,
        "accelerator": job.accelerator,
        "runs-on": job.runs_on,
        "python": job.python,
        "session": job.session,
        "tpu": job.tpu or job.simulate,
        "suite": job.suite,
    }


def entries(project: config.Project, cells: Mapping[str, str]) -> list[MatrixEntry]:
    """List the jobs of all events. `cells` has the label of each cuda_build session."""
    settings = project.settings
    runners = settings.runners or _default_runners(settings, bool(cells))
    every = [entry for runner in runners for entry in _entries_on(runner, project, cells)]
    kept = [entry for entry in every if entry.events]
    for exclusion in settings.matrix.exclude:
        for key, value in exclusion.items():
            values = sorted({_coordinates(entry.job)[key] for entry in every} - {""})
            if value not in values:
                raise UsageError(
                    f"matrix.exclude: no job has {key} {value!r}. {suggestion(value, values)}"
                )
        kept = [e for e in kept if not exclusion.items() <= _coordinates(e.job).items()]
    if not kept:
        raise UsageError(
            "The matrix has no job. Add a [[runners]] table, exclude less, or check that the "
            "`when` lists of a runner, a flavor and a suite have an event in common."
        )
    _refuse_too_many(max(sum(event in entry.events for entry in kept) for event in CI_EVENTS))
    share = min(max(settings.workflow.cache_mib // len(kept), 1), settings.cache_max_mib)
    return [
        replace(entry, job=entry.job._replace(artifact=name, cache_mib=share))
        for entry, name in zip(kept, _artifact_names([e.job for e in kept]), strict=True)
    ]


def group_shards(items: Iterable[T], shard_of: Callable[[T], str]) -> list[list[T]]:
    """Group the shards of each job, which follow one another in the matrix."""
    groups: list[list[T]] = []
    for item in items:
        if not groups or shard_of(item).partition("/")[0] in ("", "1"):
            groups.append([])
        groups[-1].append(item)
    return groups


def _artifact_names(jobs: Sequence[MatrixJob]) -> Iterator[str]:
    """Yield a unique name for each job, which is the same for every event."""
    seen: Counter[str] = Counter()
    for job in jobs:
        simulated = job.simulate and f"simulated-{job.simulate}"
        parts = (job.session, job.suite, job.tpu, simulated, job.python, job.shard)
        name = base = re.sub(r"[^\w.+-]", "_", "-".join(filter(None, parts)))
        while seen[name]:
            seen[base] += 1
            name = f"{base}-{seen[base]}"
        seen[name] += 1
        yield name


def _refuse_too_many(count: int) -> None:
    if count > MAX_JOBS:
        raise UsageError(
            f"The matrix would have {count} jobs or more, and the limit is {MAX_JOBS}. "
            "Use fewer shards, flavors or Pythons, or add to matrix.exclude."
        )


def _default_runners(settings: config.Settings, has_cells: bool) -> list[Runner]:
    """Return hosted runners: one for the first accelerator that has them, one for CUDA cells."""
    runners = []
    wanted = (ACCELERATORS[name] for name in ACCELERATORS if name in settings.accelerators)
    if accelerator := next((each for each in wanted if each.has_hosted_runners), None):
        simulate = settings.default_simulation if accelerator.has_types else None
        runners.append(Runner(HOSTED_RUNNER, simulate=simulate, accelerator=accelerator.name))
    if has_cells:
        runners.append(Runner(HOSTED_RUNNER, cuda_builds=True))
    return runners


def accelerator_of(runner: Runner) -> Accelerator:
    return ACCELERATORS[runner.accelerator] if runner.accelerator else TPU


def container_of(runner: Runner, settings: config.Settings) -> str:
    image = settings.matrix.container if runner.container is None else runner.container
    if runner.container_options and not image:
        raise UsageError(f"runner {runner.runs_on}: container-options needs a `container`.")
    return image or ""


def _entries_on(
    runner: Runner, project: config.Project, cells: Mapping[str, str]
) -> Iterator[MatrixEntry]:
    settings, place = project.settings, f"runner {runner.runs_on}"
    on_runner = MatrixJob(
        "",
        runner.runs_on,
        container_of(runner, settings),
        tpu=runner.tpu or "",
        simulate=runner.simulate or "",
        timeout_minutes=runner.timeout_minutes,
        container_options=runner.container_options,
    )
    if runner.cuda_builds:
        if not cells:
            raise UsageError(f"{place}: cuda-builds needs a [cuda-build] table.")
        for session, label in cells.items():
            job = on_runner._replace(session=session, name=label)
            yield MatrixEntry(job, runner, frozenset(runner.when))
        return
    accelerator = accelerator_of(runner)
    if accelerator.name not in settings.accelerators:
        raise UsageError(f'{place}: its sessions need "{accelerator}" in `accelerators`.')
    if accelerator.has_types:
        catalog.parse(runner.tpu or runner.simulate or "", place)
    _refuse_too_many(runner.shards)
    shards = (
        [f"{n}/{runner.shards}" for n in range(1, runner.shards + 1)] if runner.shards > 1 else [""]
    )
    flavors, suites = _flavors(runner, accelerator, settings), _suites(runner, settings)
    pythons = settings.matrix.python or [""]
    for name, suite, python, shard in itertools.product(flavors, suites, pythons, shards):
        flavor = project.flavor(name, accelerator)
        job = on_runner._replace(
            session=f"{accelerator}_tests-{name}",
            accelerator=accelerator.name,
            flavor=name,
            suite=suite,
            python=python,
            shard=shard,
            allow_failure=flavor.allow_failure,
        )
        of_suite = settings.suites[suite].when if suite else CI_EVENTS
        events = frozenset(runner.when).intersection(flavor.when, of_suite)
        yield MatrixEntry(job._replace(name=_name(job, settings.matrix.job_name)), runner, events)


def _flavors(runner: Runner, accelerator: Accelerator, settings: config.Settings) -> Sequence[str]:
    flavors, known = runner.flavors, settings.flavors
    if flavors is None:
        wanted = known if settings.matrix.flavors is None else settings.matrix.flavors
        # An unknown name stays in, to be refused with a suggestion.
        flavors = tuple(n for n in wanted if n not in known or known[n].suits(accelerator))
    if not flavors:
        raise UsageError(
            f"runner {runner.runs_on}: none of the flavors is for {accelerator}. List one that is."
        )
    return flavors


def _suites(runner: Runner, settings: config.Settings) -> Sequence[str]:
    """List the runner's suites. An empty name stands for the top-level settings' tests."""
    lists = (runner.suites, settings.matrix.suites, tuple(settings.suites))
    names = next(each for each in lists if each is not None)
    for name in names:
        if name not in settings.suites:
            raise UsageError(f"Unknown suite {name!r}. {suggestion(name, settings.suites)}")
    return names or [""]


def _name(job: MatrixJob, template: str | None) -> str:
    # A simulated job says so in any name.
    hardware = job.tpu or (job.simulate and f"simulated {job.simulate}")
    if template is None:
        python = job.python and f"Python {job.python}"
        details = (job.flavor, job.suite, hardware, python, job.shard)
        return f"{job.accelerator.upper()} tests ({', '.join(filter(None, details))})"
    words = {**_coordinates(job), "tpu": hardware, "shard": job.shard}
    for word in re.findall(r"\{([^{}]*)\}", template):
        if word not in words:
            raise UsageError(f"matrix.job-name: unknown field {word!r}. {suggestion(word, words)}")
    return re.sub(r"\{([^{}]*)\}", lambda match: words[match[1]], template)
