"""Count the kernels that the lowering level refuses, among those of tests that chips pass.

JAX_CHECKOUT and JAX_PYTHON are as for pallas_sample, and TOKAMAX and TOKAMAX_PYTHON as for
tokamax_suite. A test that expects a refusal passes, so each one that fails for a refusal is a
false alarm.
"""

import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from _measure import goal

SEED, TPUS = int(os.environ.get("SEED", "0")), os.environ.get("TPUS", "v5e-1 v6e-1").split()
# For each project: the variables that name it, the size of its sample, and its files.
PROJECTS = (
    ("JAX_CHECKOUT", "JAX_PYTHON", 700, ["tests/pallas/tpu_*_test.py", "tests/pallas/ops_test.py"]),
    ("TOKAMAX", "TOKAMAX_PYTHON", 100, ["**/*tpu*_test.py", "**/*attention_kernel*_test.py",
                                        "**/*gmm_v2_test.py"]),
)  # fmt: skip
# Files with no TensorCore kernel, or none for a single chip.
LEFT_OUT = re.compile("interpret|sparsecore|mask_test|info|distributed|sharded|all_gather|mpmd")
# A test in these files can take a minute, so only a few of each are sampled.
SLOW, FEW = re.compile("ragged_paged|tpu_gmm|splash_attention_kernel|fusible"), 6
# accelci's own refusals. JAX's lowering raises other types of error.
OUR_REFUSAL = re.compile(r"\(lowering level\) rejects .*: (JaxRuntimeError|MosaicError)")


def sample_of(listed: list[str], files: list[str], size: int) -> list[str]:
    """Take from each file in turn, since a few of them have most of the tests."""
    choose, piles = random.Random(SEED), []
    for file in files:
        piles.append(sorted({line for line in listed if line.startswith(f"{file}::")}))
        choose.shuffle(piles[-1])
        if SLOW.search(file):
            del piles[-1][FEW:]
    in_turn = filter(None, itertools.chain(*itertools.zip_longest(*piles)))
    return sorted(itertools.islice(in_turn, size))


def run(checkout: Path, python: str, size: int, patterns: list[str], tpu: str, out: Path) -> dict:
    env = os.environ | {"ACCELCI_CACHE_DIR": str(out / "cache"), "ACCELCI_ARTIFACTS": str(out)}
    env |= {"ACCELCI_CPU_TIME_LIMIT": "10", "TPU_SKIP_MDS_QUERY": "1"}
    env |= {"ACCELCI_TEST_TIMEOUT": "90"}  # Hypothesis would go on for minutes.

    def accelci(*args: str) -> subprocess.CompletedProcess:
        argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", python, "--no-libtpu"]
        argv += ["--simulate", tpu, "--compile-only", "--", "-q", "--maxfail=0"]
        argv += ["-Wignore::DeprecationWarning", *args]
        return subprocess.run(argv, cwd=checkout, env=env, stdout=subprocess.PIPE, text=True)

    found = {str(f.relative_to(checkout)) for pattern in patterns for f in checkout.glob(pattern)}
    files = sorted(itertools.filterfalse(LEFT_OUT.search, found))
    listing = accelci("--collect-only", *files)
    if listing.returncode:
        raise SystemExit(f"{listing.stdout[-4000:]}\nDoes {checkout} import with {python}?")
    accelci(*sample_of(listing.stdout.splitlines(), files, size))
    return json.loads((out / "tpu/run.json").read_text())


def main(tpu: str, scratch: Path) -> None:
    ran = false_alarms = unread = 0
    for checkout, python, size, patterns in PROJECTS:
        project = Path(os.environ[checkout])
        record = run(project, os.environ[python], size, patterns, tpu, scratch / checkout)
        tests = [test for phase in record["phases"] for test in phase["tests"]]
        for test in (test for test in tests if test["outcome"] in ("failed", "error")):
            is_refused = bool(OUR_REFUSAL.search(test["message"]))
            false_alarms += is_refused
            print("REFUSED" if is_refused else "failed", f"{test['id']}: {test['message'][:400]}")
        ran += sum(test["outcome"] != "skipped" for test in tests)
        if (check := record["compile_check"])["off"]:
            raise SystemExit(f"The compile check was off: {check['off']}")
        unread += sum("accelci cannot read it" in each for each in check["warnings"])
        print(f"{project.name} on a {tpu}, jax {record['packages']['jax']}: {record['counts']}")
        print(f"{check['kernels']} kernels", *check["warnings"], sep="\n", flush=True)
    goal(f"Tests that did not skip on a {tpu}", ran, at_least=400)
    goal(f"False alarms on a {tpu}", false_alarms, at_most=0)
    goal(f"Kinds of kernel that could not be read on a {tpu}", unread, at_most=0)


for each in TPUS:
    with tempfile.TemporaryDirectory() as folder:
        main(each, Path(folder))
