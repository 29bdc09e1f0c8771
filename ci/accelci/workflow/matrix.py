"""This module makes the job matrix from config."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from accelci import config
from accelci.accelerators import ACCELERATORS, TPU
from accelci.ci_providers.interface import MatrixJob
from accelci.config.ci import Runner
from accelci.errors import UsageError, suggestion
from accelci.hardware import catalog

HOSTED_RUNNER = "ubuntu-latest"
MAX_JOBS = 256  # GitHub starts no more from one matrix.


def _coordinates(job: MatrixJob) -> dict[str, str]:
    """Return what `exclude` and `job-name` can refer to."""
    return {
        "flavor": job.flavor,
        "accelerator": job.accelerator,
        "runs-on": job.runs_on,
        "python": job.python,
        "session": job.session,
        "tpu": job.tpu or job.simulate,
    }


def jobs(project: config.Project, cells: Mapping[str, str]) -> list[MatrixJob]:
    """List the jobs. `cells` has the label of each cuda_build session."""
    settings = project.settings
    runners = settings.runners or _default_runners(settings, bool(cells))
    every = [job for runner in runners for job in _jobs_on(runner, project, cells)]
    kept = list(every)
    for exclusion in settings.matrix.exclude:
        for key, value in exclusion.items():
            if value not in (values := sorted({_coordinates(job)[key] for job in every} - {""})):
                raise UsageError(
                    f"matrix.exclude: no job has {key} {value!r}. {suggestion(value, values)}"
                )
        kept = [job for job in kept if not exclusion.items() <= _coordinates(job).items()]
    if not kept:
        raise UsageError("The matrix has no job. Add a [[runners]] table, or exclude less.")
    _refuse_too_many(len(kept))
    seen: Counter[str] = Counter()
    result = []
    for job in kept:
        parts = (
            job.session,
            job.tpu,
            job.simulate and f"simulated-{job.simulate}",
            job.python,
            job.shard,
        )
        artifact = re.sub(r"[^\w.+-]", "_", "-".join(filter(None, parts)))
        seen[artifact] += 1  # Two uploads under one name fail.
        suffix = f"-{seen[artifact]}" if seen[artifact] > 1 else ""
        result.append(job._replace(artifact=artifact + suffix))
    return result


def _refuse_too_many(count: int) -> None:
    if count > MAX_JOBS:
        raise UsageError(
            f"The matrix would have {count} jobs or more, and the limit is {MAX_JOBS}. "
            "Use fewer shards, flavors or Pythons, or add to matrix.exclude."
        )


def _default_runners(settings: config.Settings, has_cells: bool) -> list[Runner]:
    """Test the first accelerator that a hosted runner can, and build the CUDA cells there too."""
    runners = []
    wanted = (ACCELERATORS[name] for name in ACCELERATORS if name in settings.accelerators)
    if accelerator := next((each for each in wanted if each.has_hosted_runners), None):
        simulate = settings.default_simulation if accelerator.has_types else None
        runners.append(Runner(HOSTED_RUNNER, simulate=simulate, accelerator=accelerator.name))
    if has_cells:
        runners.append(Runner(HOSTED_RUNNER, cuda_builds=True))
    return runners


def _jobs_on(
    runner: Runner, project: config.Project, cells: Mapping[str, str]
) -> Iterator[MatrixJob]:
    settings, matrix = project.settings, project.settings.matrix
    place = f"runner {runner.runs_on}"
    container = (matrix.container if runner.container is None else runner.container) or ""
    if runner.cuda_builds:
        if not cells:
            raise UsageError(f"{place}: cuda-builds needs a [cuda-build] table.")
        yield from (
            MatrixJob(name, runner.runs_on, container, label) for name, label in cells.items()
        )
        return
    accelerator = ACCELERATORS[runner.accelerator] if runner.accelerator else TPU
    if accelerator.name not in settings.accelerators:
        raise UsageError(f'{place}: its sessions need "{accelerator}" in `accelerators`.')
    if accelerator.has_types:
        catalog.parse(runner.tpu or runner.simulate or "", place)
    flavors = runner.flavors
    if flavors is None:
        wanted = settings.flavors if matrix.flavors is None else matrix.flavors
        # An unknown name stays in, to be refused below.
        flavors = tuple(
            n for n in wanted if n not in settings.flavors or settings.flavors[n].suits(accelerator)
        )
    if not flavors:
        raise UsageError(f"{place}: none of the flavors is for {accelerator}. List one that is.")
    _refuse_too_many(runner.shards)
    shards = (
        [f"{n}/{runner.shards}" for n in range(1, runner.shards + 1)] if runner.shards > 1 else [""]
    )
    for flavor, python, shard in itertools.product(flavors, matrix.python or [""], shards):
        job = MatrixJob(
            f"{accelerator}_tests-{flavor}",
            runner.runs_on,
            container,
            accelerator=accelerator.name,
            flavor=flavor,
            tpu=runner.tpu or "",
            simulate=runner.simulate or "",
            python=python,
            shard=shard,
            allow_failure=project.flavor(flavor, accelerator).allow_failure,
        )
        yield job._replace(name=_name(job, matrix.job_name))


def _name(job: MatrixJob, template: str | None) -> str:
    # A simulated job says so in any name.
    hardware = job.tpu or (job.simulate and f"simulated {job.simulate}")
    if template is None:
        details = (job.flavor, hardware, job.python and f"Python {job.python}", job.shard)
        return f"{job.accelerator.upper()} tests ({', '.join(filter(None, details))})"
    words = {**_coordinates(job), "tpu": hardware, "shard": job.shard}
    for word in re.findall(r"\{([^{}]*)\}", template):
        if word not in words:
            raise UsageError(f"matrix.job-name: unknown field {word!r}. {suggestion(word, words)}")
    return re.sub(r"\{([^{}]*)\}", lambda match: words[match[1]], template)
