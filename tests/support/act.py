"""Run a generated workflow locally under act, with stand-ins for the actions that it uses."""

import json
import re
import subprocess
import sys
from pathlib import Path

import yaml

from support.scratch import Result, need

WORKFLOW = ".github/workflows/accelci.yml"
_COPY = 'mkdir -p "{1}" && cp -r "{0}/." "{1}"'
# Each stand-in has its inputs, its outputs and a script. act does the checkout by itself.
_STAND_INS = {
    "actions/checkout": (["persist-credentials"], [], "true"),
    "astral-sh/setup-uv": (["enable-cache"], [], 'echo "$UV_FOLDER" >> "$GITHUB_PATH"'),
    "actions/upload-artifact": (
        ["name", "path"],
        [],
        'test ! -e "$STORE/artifacts/$NAME"\n'
        '[ "$NAME" = "$LOST" ] || { ' + _COPY.format("$PATH_", "$STORE/artifacts/$NAME") + "; }",
    ),
    "actions/download-artifact": (
        ["name", "path"],
        [],
        _COPY.format("$STORE/artifacts/$NAME", "$PATH_"),
    ),
    "actions/cache": (["path", "key", "restore-keys"], [], "true"),
    "actions/cache/restore": (
        ["path", "key", "restore-keys"],
        ["cache-hit"],
        '[ ! -e "$STORE/caches/$KEY" ] || echo cache-hit=true >> "$GITHUB_OUTPUT"\n'
        'found=$(ls -t "$STORE/caches" | grep -F -m1 -e "$KEY" -e "$RESTORE_KEYS") || exit 0\n'
        + _COPY.format("$STORE/caches/$found", "$PATH_"),
    ),
    "actions/cache/save": (
        ["path", "key"],
        [],
        '[ ! -e "$PATH_" ] || { ' + _COPY.format("$PATH_", "$STORE/caches/$KEY") + "; }",
    ),
}


def _action(inputs, outputs, script):
    names = {name: "PATH_" if name == "path" else name.upper().replace("-", "_") for name in inputs}
    env = {variable: f"${{{{ inputs.{name} }}}}" for name, variable in names.items()}
    return {
        "inputs": {name: {} for name in inputs},
        "outputs": {name: {"value": f"${{{{ steps.only.outputs.{name} }}}}"} for name in outputs},
        "runs": {
            "using": "composite",
            "steps": [{"id": "only", "shell": "bash", "run": script, "env": env}],
        },
    }


class Act:
    def __init__(self, scratch, folder):
        need("act", "git")
        self._scratch, self._folder = scratch, folder
        self.store = folder / "store"
        (self.store / "caches").mkdir(parents=True)
        for name, parts in _STAND_INS.items():
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / "action.yml").write_text(yaml.safe_dump(_action(*parts)))

    def stored(self, kind):
        return sorted(path.name for path in (self.store / kind).iterdir())

    def run(self, event, payload=None, lost="", attempt=1, secrets=(), workflow=WORKFLOW, **env):
        """Run the workflow. The `lost` artifact is not uploaded. Attempt 1 clears the artifacts."""
        if attempt == 1:
            subprocess.run(["rm", "-rf", self.store / "artifacts"], check=True)
            (self.store / "artifacts").mkdir()
        root, event_file = self._scratch.root, self._folder / "event.json"
        event_file.write_text(
            json.dumps({"repository": {"default_branch": "main"}, **(payload or {})})
        )
        argv = ["act", event, "--eventpath", event_file, "--workflows", workflow]
        argv += ["-P", "ubuntu-latest=-self-hosted", "-P", "chips=-self-hosted"]
        argv += ["--no-cache-server", "--action-offline-mode", "--container-daemon-socket", "-"]
        argv += ["--artifact-server-addr", "127.0.0.1", "--cache-server-addr", "127.0.0.1"]
        argv += ["--action-cache-path", self._folder / "work"]
        for name, ref in set(
            re.findall(r"uses: (\S+?/[^/]+?)(?:/\w+)?@(\w+)", (root / workflow).read_text())
        ):
            argv += ["--local-repository", f"{name}@{ref}={self._folder / name}"]
        variables = {
            "STORE": self.store,
            "LOST": lost,
            "UV_FOLDER": Path(sys.executable).parent,
            "GITHUB_RUN_ATTEMPT": attempt,
            "GITHUB_API_URL": "http://127.0.0.1:9",  # No step may reach the real one.
            **env,
        }
        argv += [f"--env={name}={value}" for name, value in variables.items()]
        # With a token of its own, act does not ask `gh` for the user's.
        argv += ["--secret", "GITHUB_TOKEN=none", *(f"--secret={each}" for each in secrets)]
        done = subprocess.run(
            argv,
            cwd=root,
            env={**self._scratch.env, "ACT_DISABLE_VERSION_CHECK": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=400,
        )
        return Result(done.returncode, done.stdout, done.stderr)
