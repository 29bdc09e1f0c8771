"""Replay optax's last commits, and measure the test time that fingerprints and path filters select.

OPTAX names a clone of google-deepmind/optax.
"""

import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from _fingerprints import changed, simulate
from _measure import goal

COMMITS, ONE_IN = 30, "15"
CODE = "optax/*.py"


def main(project: Path) -> None:
    def git(*args: str) -> list[str]:
        return subprocess.check_output(["git", *args], cwd=project, text=True).split()

    subprocess.run(["git", "clone", "--quiet", os.environ["OPTAX"], project], check=True)
    commits = git("log", "--first-parent", "--format=%h", f"-{COMMITS + 1}", "--", CODE)[::-1]
    # A test's weight is its time when it first ran, since later runs find its programs compiled.
    weights: dict[str, float] = {}
    seconds, outcomes = Counter[str](), Counter[str]()
    for before, commit in zip([None, *commits], commits, strict=False):
        git("checkout", "--quiet", commit)
        tests = simulate(project, commit, "-p", "seeded_sample", ONE_IN=ONE_IN)
        weights = {name: test["seconds"] for name, test in tests.items()} | weights
        if before is None:
            continue
        kinds = changed(project, before, commit)
        kinds = dict.fromkeys(tests, "not whole") if kinds is None else kinds
        touched = git("diff", "--name-only", before, commit, "--", CODE)
        folders = {Path(file).parent for file in touched}
        for name, test in tests.items():
            is_in_folder = Path(name.partition("::")[0]).parent in folders
            outcomes[test["outcome"]] += 1
            seconds["all"] += weights[name]
            seconds["by folder"] += weights[name] * is_in_folder
            seconds[kinds.get(name, "left out")] += weights[name]
            outcomes["missed by folder"] += kinds.get(name) == "differs" and not is_in_folder
        print(
            f"{commit}: {len(touched)} files, {len(tests)} tests, {Counter(kinds.values())}",
            flush=True,
        )
    print(f"From {commits[0]} to {commits[-1]}: {dict(outcomes)}")
    print(
        "Per cent of the time:", {k: round(100 * s / seconds["all"], 1) for k, s in seconds.items()}
    )
    print("A filter on optax/** selects everything, since each of these commits changes it.")
    goal("Per cent selected", 100 - 100 * seconds["left out"] / seconds["all"], at_most=20)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch, "optax"))
