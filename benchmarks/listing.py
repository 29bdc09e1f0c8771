"""Time listing the sessions and the tasks, against nox with a noxfile of one empty session."""

import sys
import tempfile
from pathlib import Path

from _measure import goal, medians

COMMANDS = {
    "empty": [sys.executable, "-m", "nox", "-f", "empty.py", "-l"],
    "nox -l": [sys.executable, "-m", "nox", "-l"],
    "accelci --help": [sys.executable, "-m", "accelci", "--help"],
}

with tempfile.TemporaryDirectory() as scratch:
    Path(scratch, "noxfile.py").write_text("from accelci import sessions\nsessions.register()\n")
    # nox refuses a noxfile with no session at all.
    Path(scratch, "empty.py").write_text("import nox\n@nox.session\ndef empty(session): pass\n")
    times = medians(COMMANDS, rounds=9, cwd=scratch)
empty = times.pop("empty")
for name, seconds in times.items():
    goal(
        f"{name}, seconds more than the empty noxfile's {empty:.2f}", seconds - empty, at_most=0.15
    )
