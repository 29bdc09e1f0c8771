"""Pass a hardware job the draft of its record, which lists the tests that it may leave out."""

from pathlib import Path

from accelci import ci_providers, config, files, log
from accelci.changes import job_run
from accelci.records import storage
from accelci.records.model import Record


def path_of(folder: Path, job: str) -> Path:
    return folder / f"{job}.json"  # Not run.json, which a report would count as a run.


def for_run(project: config.Project, record: Record) -> Record | None:
    """Return the job's draft, if it matches the commit and the environment in `record`."""
    settings = project.settings
    if not (settings.unchanged and record.job and record.runner_digest) or record.simulated:
        return None
    path = path_of(project.root / settings.unchanged, record.job)
    if ci_providers.event() != "pull-request" or not path.is_file():
        return None
    (draft,) = storage.read_all(path)
    if draft.commit != record.commit or draft.unchanged is None:
        log.info(f"Every test runs, since {files.shown(path)} is not for this commit.")
    elif difference := job_run.first_difference(draft, record):
        log.info(f"Every test runs, since {difference} from the base's.")
    else:
        return draft
    return None
