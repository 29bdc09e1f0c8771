"""The job matrix, from config."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from accelci import config
from accelci.config.ci import Runner
from accelci.errors import UsageError, suggestion
from accelci.hardware import catalog

HOSTED_RUNNER = "ubuntu-latest"
MAX_GITHUB_JOBS = 256


@dataclass(frozen=True)
class MatrixJob:
    session: str
    runs_on: str
    container: str
    name: str = ""
    artifact: str = ""
    accelerator: str = ""
    flavor: str = ""
    tpu: str = ""
    simulate: str = ""
    python: str = ""
    shard: str = ""
    allow_failure: bool = False

    @property
    def coordinates(self) -> dict[str, str]:
        keys = ("flavor", "accelerator", "runs_on", "python", "session")
        own = {key.replace("_", "-"): getattr(self, key) for key in keys}
        return {**own, "tpu": self.tpu or self.simulate}


def jobs(project: config.Project, cells: Mapping[str, str]) -> list[MatrixJob]:
    """`cells` has the label of each cuda_build session."""
    settings = project.settings
    runners = settings.runners or _default_runners(settings, bool(cells))
    every = [job for runner in runners for job in _jobs_on(runner, project, cells)]
    kept = list(every)
    for exclusion in settings.matrix.exclude:
        for key, value in exclusion.items():
            if value not in (values := sorted({job.coordinates[key] for job in every} - {""})):
                raise UsageError(
                    f"matrix.exclude: no job has {key} {value!r}. {suggestion(value, values)}"
                )
        kept = [job for job in kept if not exclusion.items() <= job.coordinates.items()]
    if not kept:
        raise UsageError("The matrix has no job. Add a [[runners]] table, or exclude less.")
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
        result.append(dataclasses.replace(job, artifact=artifact + suffix))
    return result


def _default_runners(settings: config.Settings, has_cells: bool) -> list[Runner]:
    runners = [Runner(HOSTED_RUNNER, cuda_builds=True)] * has_cells
    if "tpu" in settings.accelerators:
        return [Runner(HOSTED_RUNNER, simulate=settings.default_simulation), *runners]
    return [Runner(HOSTED_RUNNER, accelerator="cpu")] * ("cpu" in settings.accelerators) + runners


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
    accelerator = runner.accelerator or "tpu"
    if accelerator not in settings.accelerators:
        raise UsageError(f'{place}: its sessions need "{accelerator}" in `accelerators`.')
    if accelerator == "tpu":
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
    shards = (
        [f"{n}/{runner.shards}" for n in range(1, runner.shards + 1)] if runner.shards > 1 else [""]
    )
    for flavor, python, shard in itertools.product(flavors, matrix.python or [""], shards):
        job = MatrixJob(
            f"{accelerator}_tests-{flavor}",
            runner.runs_on,
            container,
            accelerator=accelerator,
            flavor=flavor,
            tpu=runner.tpu or "",
            simulate=runner.simulate or "",
            python=python,
            shard=shard,
            allow_failure=project.flavor(flavor, accelerator).allow_failure,
        )
        yield dataclasses.replace(job, name=_name(job, matrix.job_name))


def _name(job: MatrixJob, template: str | None) -> str:
    # A simulated job says so in any name.
    hardware = job.tpu or (job.simulate and f"simulated {job.simulate}")
    if template is None:
        details = (job.flavor, hardware, job.python and f"Python {job.python}", job.shard)
        return f"{job.accelerator.upper()} tests ({', '.join(filter(None, details))})"
    words = {**job.coordinates, "tpu": hardware, "shard": job.shard}
    for word in re.findall(r"\{([^{}]*)\}", template):
        if word not in words:
            raise UsageError(f"matrix.job-name: unknown field {word!r}. {suggestion(word, words)}")
    return re.sub(r"\{([^{}]*)\}", lambda match: words[match[1]], template)


def for_github(all_jobs: list[MatrixJob]) -> dict[str, Any]:
    if len(all_jobs) > MAX_GITHUB_JOBS:
        raise UsageError(f"The matrix has {len(all_jobs)} jobs; GitHub allows {MAX_GITHUB_JOBS}.")
    rows = [
        {k.replace("_", "-"): v for k, v in dataclasses.asdict(job).items()} for job in all_jobs
    ]
    for row in rows:
        if "," in row["runs-on"]:
            row["runs-on"] = [label.strip() for label in row["runs-on"].split(",")]
    return {"include": rows}


def for_azure(all_jobs: list[MatrixJob]) -> dict[str, Any]:
    """Azure turns each of these into an environment variable, so the step needs no mapping."""
    legs = {}
    for number, job in enumerate(all_jobs, 1):
        is_hosted = re.fullmatch(r"(ubuntu|macos)-[\w.]+", job.runs_on, re.I)
        key = re.sub(r"\W+", "_", job.name, flags=re.A).strip("_")[:90]
        legs[key if key[:1].isalpha() and key not in legs else f"job{number}_{key}"] = {
            "SESSION": job.session,
            "POOL": "Azure Pipelines" if is_hosted else job.runs_on,
            "IMAGE": job.runs_on if is_hosted else "",
            "CONTAINER": job.container,
            "ALLOW_FAILURE": str(job.allow_failure).lower(),
            "ACCELCI_ARTIFACT_NAME": job.artifact,
            "ACCELCI_TPU": job.tpu,
            "ACCELCI_SIMULATE": job.simulate,
            "ACCELCI_PYTHON": job.python,
            "ACCELCI_SHARD": job.shard,
        }
    return legs
