"""These jobs list a workflow's matrix, and merge the records of its runs."""

import json
from collections.abc import Sequence
from pathlib import Path

from accelci import ci_providers, config, files, log
from accelci.ci_providers.interface import WorkflowProvider
from accelci.cudart import cells
from accelci.errors import CheckFailed, UsageError
from accelci.records import storage, timings
from accelci.records.model import Record
from accelci.workflow import matrix, publish, report
from accelci_pytest.protocol import Timings


def matrix_json(project: config.Project, provider: WorkflowProvider) -> str:
    build = project.settings.cuda_build
    labels = {cell.session: cell.label for cell in cells.cells(build)} if build else {}
    jobs = matrix.jobs(project, labels)
    text = json.dumps(provider.matrix(jobs))
    # The escape leaves the JSON the same, and keeps it from being a log command.
    return text.replace("#", "\\u0023")


def announce_matrix(project: config.Project) -> None:
    """Print the matrix, and make it the step's `matrix` output."""
    provider = ci_providers.current() or ci_providers.DEFAULT
    text = matrix_json(project, provider)
    print(text)
    log.commands(*provider.set_output("matrix", text))


def _records(paths: Sequence[str]) -> list[Record]:
    return [record for path in dict.fromkeys(paths) for record in storage.read_all(Path(path))]


def _check_shards(records: Sequence[Record]) -> None:
    if problems := list(report.shard_problems(records)):
        raise CheckFailed("\n".join(problems))


def write_report(paths: Sequence[str], output: str | None, timings_file: str | None) -> None:
    if folders := [path for path in (output, timings_file) if path and Path(path).is_dir()]:
        raise UsageError(f"{folders[0]} is a folder. Name a file to write.")
    records = _records(paths)
    if timings_file:
        merged = Timings()
        for record in records:
            timings.add(merged, record)
        timings.write(merged, Path(timings_file))
    if output:
        files.write_text(Path(output), report.page(records))
    else:
        log.result(report.page(records))
    _check_shards(records)


def publish_report(project: config.Project, paths: Sequence[str]) -> None:
    """Report on the artifacts that the workflow has downloaded."""
    folder = project.root / project.settings.artifacts
    records = _records(paths or [str(folder)])
    log.result(page := report.page(records))
    publish.add_summary(page, folder)
    _check_shards(records)
