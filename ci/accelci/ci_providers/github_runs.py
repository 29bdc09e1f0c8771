"""Ask GitHub's API how the workflow's other runs of a commit have ended."""

import logging
from collections.abc import Mapping
from typing import Any

from accelci.ci_providers.interface import WorkflowRun
from accelci.errors import Unavailable, UsageError

LABEL_TITLE = "Another label was added"  # The workflow gives this title to a run without tests.
_VARIABLES = ("GITHUB_API_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID", "GITHUB_TOKEN")


def newest_with_tests(env: Mapping[str, str]) -> WorkflowRun | None:
    if unset := [name for name in _VARIABLES if not env.get(name)]:
        raise UsageError(f"{unset[0]} is not set. `accelci init --update` writes a step with it.")
    own = _get(env, f"runs/{env['GITHUB_RUN_ID']}")
    query = f"head_sha={own['head_sha']}&event={own['event']}&per_page=100"
    runs = _get(env, f"workflows/{own['workflow_id']}/runs?{query}")["workflow_runs"]
    others = (run for run in runs if run["display_title"] != LABEL_TITLE and run["id"] != own["id"])
    if (newest := max(others, key=lambda run: run["run_number"], default=None)) is None:
        return None
    return WorkflowRun(
        newest["html_url"], newest["status"] == "completed", newest["conclusion"] == "success"
    )


def _get(env: Mapping[str, str], path: str) -> Any:
    import requests  # Slow to import, and few runs need it.

    logging.getLogger("urllib3").setLevel(logging.WARNING)  # nox would print each request.
    url = f"{env['GITHUB_API_URL']}/repos/{env['GITHUB_REPOSITORY']}/actions/{path}"
    headers = {"Authorization": f"Bearer {env['GITHUB_TOKEN']}"}
    retry = requests.adapters.Retry(6, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=1)
    try:
        with requests.Session() as session:
            session.mount(url, requests.adapters.HTTPAdapter(max_retries=retry))
            response = session.get(url, headers=headers, timeout=30)
            response.raise_for_status()
            return response.json()
    except requests.RequestException as error:
        raise Unavailable(
            f"GitHub did not say how this commit's tests ended: {error}. The job needs the "
            "permission `actions: read`. If it has that, run it again."
        ) from None
