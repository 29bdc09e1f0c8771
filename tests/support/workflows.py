"""Read what accelci gives a workflow, and lint the files that it writes."""

import json
import subprocess
import sys
from pathlib import Path

from support.scratch import need


def matrix(scratch, provider="github"):
    return json.loads(scratch.accelci("matrix", "--format", provider).expect(0).stdout)


def jobs_of(scratch, event, *keys):
    rows = json.loads(scratch.accelci("matrix", "--event", event).expect(0).stdout)["include"]
    return [tuple(row[key] for key in keys) for row in rows]


def lint(linter, *paths):
    argv = [Path(sys.executable).with_name("zizmor"), "--offline", "--persona=pedantic"]
    if linter == "actionlint":
        need(linter)
        argv = [linter]
    done = subprocess.run([*argv, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
