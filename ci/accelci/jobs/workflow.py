"""`matrix` and `report`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from accelci import config, files, log, record_files
from accelci.cudart import cells
from accelci.errors import CheckFailed
from accelci.testrun import timings
from accelci.workflow import matrix, report


def matrix_json(project: config.Project, provider: str) -> str:
    build = project.settings.cuda_build
    labels = {cell.session: cell.label for cell in cells.cells(build)} if build else {}
    jobs = matrix.jobs(project, labels)
    text = json.dumps(matrix.for_azure(jobs) if provider == "azure" else matrix.for_github(jobs))
    return text.replace("#", "\\u0023")  # The same JSON, and never a log command.


def announce_matrix(project: config.Project) -> None:
    """As the step's `matrix` output."""
    provider = "azure" if log.ci_provider() == "azure" else "github"
    text = matrix_json(project, provider)
    print(text)
    if provider == "azure":
        log.command("task.setvariable", {"variable": "matrix", "isOutput": "true"}, text)
    elif path := os.environ.get("GITHUB_OUTPUT"):
        with Path(path).open("a", encoding="utf-8") as outputs:
            outputs.write(f"matrix={text}\n")


def write_report(paths: Sequence[str], output: str | None, timings_file: str | None) -> None:
    records = [
        record for path in dict.fromkeys(paths) for record in record_files.read_all(Path(path))
    ]
    if timings_file:
        merged = timings.Timings()
        for record in records:
            merged.add(record)
        merged.write(Path(timings_file))
    page = report.page(records)
    if output:
        files.write_text(Path(output), page)
    else:
        log.info(page)
    if problems := list(report.shard_problems(records)):
        raise CheckFailed("\n".join(problems))
