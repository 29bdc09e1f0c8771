"""The two calls of GitHub's API that find a commit's runs, on loopback."""

from accelci.ci_providers.github_runs import LABEL_TITLE
from support.cloud import Endpoint


class GitHubApi(Endpoint):
    """A fake API in which the calling run has the id 1, as under act.

    That run is the newest, and an unrelated label started it.
    """

    def __init__(self):
        super().__init__()
        self.runs = []

    def add(self, conclusion, title="A pull request", commit="abc"):
        number = len(self.runs) + 1
        run = {"id": 100 + number, "run_number": number, "display_title": title}
        run |= {"head_sha": commit, "html_url": f"{self.url}/runs/{number}"}
        run |= {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}
        self.runs.append(run)
        return run

    def answer(self, line, query, body, headers):
        own = {"id": 1, "run_number": 99, "display_title": LABEL_TITLE, "head_sha": "abc"}
        own |= {"workflow_id": 7, "event": "pull_request", "status": "in_progress"}
        if not headers.get("Authorization", "").startswith("Bearer "):
            return 401, {}
        if line.endswith("/actions/runs/1"):
            return 200, own
        if line.endswith("/actions/workflows/7/runs"):
            runs = [own, *self.runs[::-1]]
            return 200, {"workflow_runs": [r for r in runs if r["head_sha"] == query["head_sha"]]}
        return 404, {}
