"""The table of CI services, and what their variables say about the running job."""

import os
from collections.abc import Mapping

from accelci.ci_providers import azure, github
from accelci.ci_providers.interface import CiProvider, WorkflowProvider

DEFAULT = github.GitHub()
CI_PROVIDERS: tuple[CiProvider, ...] = (
    DEFAULT,
    azure.AzurePipelines(),
    # For these services accelci can only identify the job, and writes no workflow.
    CiProvider("gitlab", ("CI_JOB_ID",)),
    CiProvider("buildkite", ("BUILDKITE_JOB_ID",)),
    CiProvider("jenkins", ("BUILD_TAG",)),
)
WITH_WORKFLOWS = {p.name: p for p in CI_PROVIDERS if isinstance(p, WorkflowProvider)}


def _is_true(text: str) -> bool:
    return text.strip().lower() not in ("", "0", "false", "no")


def current(env: Mapping[str, str] = os.environ) -> WorkflowProvider | None:
    """Return the service that runs this job, if it is one that accelci writes workflows for."""
    providers = WITH_WORKFLOWS.values()
    return next((p for p in providers if _is_true(env.get(p.marker_variable, ""))), None)


def current_or_default() -> WorkflowProvider:
    return current() or DEFAULT


def is_ci(env: Mapping[str, str] = os.environ) -> bool:
    return current(env) is not None or _is_true(env.get("CI", ""))


def job_identity(env: Mapping[str, str] = os.environ) -> str | None:
    """Return text that is the same in every step of one job, and in no other job."""
    for provider in CI_PROVIDERS:
        if env.get(provider.job_variables[0]):
            return ":".join([provider.name, *(env.get(v, "") for v in provider.job_variables)])
    return None


def commit(env: Mapping[str, str] = os.environ) -> str | None:
    return next(filter(None, (env.get(p.commit_variable) for p in WITH_WORKFLOWS.values())), None)


def attempt(env: Mapping[str, str] = os.environ) -> int:
    text = env.get(provider.attempt_variable, "") if (provider := current(env)) else ""
    return int(text) if text.isdecimal() else 1


def event(env: Mapping[str, str] = os.environ) -> str | None:
    """Return accelci's name for the event that started this job, or None if it is unknown."""
    if (provider := current(env)) and (own := env.get(provider.event_variable)):
        return provider.events.get(own, "push")
    return None


def without_commands(text: str) -> str:
    for provider in WITH_WORKFLOWS.values():
        text = provider.without_commands(text)
    return text
