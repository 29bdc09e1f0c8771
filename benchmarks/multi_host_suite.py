"""Run JAX's own multi-process tests under `--multi-host`.

JAX_CHECKOUT and JAX_PYTHON are as for pallas_sample, with portpicker and `test_multiprocess.py`.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from _measure import goal

TPU = os.environ.get("TPU", "v5p-16")
NAMES = (
    "all_gather all_reduce all_to_all array axis_index device_id host_callback key_value_store "
    "multihost_utils pjit pmap tpu_device wait_barrier"
)


def main(checkout: Path, python: str, scratch: Path) -> None:
    env = os.environ | {
        "ACCELCI_CACHE_DIR": str(scratch / "cache"),
        "ACCELCI_ARTIFACTS": str(scratch),
        "ACCELCI_TEST_TIMEOUT": "120",
        "PYTHONPATH": str(Path(__file__).with_name("plugins").resolve()),
    }
    argv = [sys.executable, "-m", "accelci", "test.tpu", "--python", python, "--no-libtpu"]
    argv += ["--simulate", TPU, "--multi-host", "--workers", "1", "--", "--maxfail=0"]
    argv += ["-Wignore::DeprecationWarning", "-p", "jax_multiprocess_flags"]
    argv += [f"tests/multiprocess/{name}_test.py" for name in NAMES.split()]
    subprocess.run(argv, cwd=checkout, env=env, stdout=subprocess.DEVNULL)

    record = json.loads((scratch / "tpu/run.json").read_text())
    of_files = defaultdict(Counter)
    for test in (test for phase in record["phases"] for test in phase["tests"]):
        of_files[test["id"].partition("::")[0]][test["outcome"]] += 1
        if test["outcome"] in ("failed", "error"):
            print(f"{test['id']}: {test['message'][:400]}")
    for file, counts in sorted(of_files.items()):
        print(f"{file}: {dict(counts)}")
    print(f"jax {record['packages']['jax']} on a {TPU}: {record['counts']}")
    whole = [c for c in of_files.values() if c["passed"] and not (c["failed"] or c["error"])]
    goal("Files that pass whole", len(whole), at_least=1)


with tempfile.TemporaryDirectory() as folder:
    main(Path(os.environ["JAX_CHECKOUT"]), os.environ["JAX_PYTHON"], Path(folder))
