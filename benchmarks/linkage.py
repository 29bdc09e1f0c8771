"""Time `accelci cudart.check` against a readelf and nm loop, on unpacked real wheels."""

import resource
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from _measure import goal, medians, seconds

from support import real

WHEELS = [
    "jax-cuda13-plugin==0.10.2",
    "jax-cuda13-pjrt==0.12.1",
    "cuda-bindings==13.5.1",
    "nvidia-cuda-runtime==13.0.96",
    "torchvision==0.24.1",
    "jaxlib==0.12.1",
    "cupy-cuda13x==14.2.0",
    "nvidia-nccl-cu13==2.28.9",
]
LOOP = """
find "$0" -type f -name '*.so*' | while read -r file; do
  readelf -d "$file" | grep libcudart
  nm -D --undefined-only "$file" | grep cuda
done; true
"""
CHECK = [sys.executable, "-m", "accelci", "cudart.check"]


def heap_megabytes(library: Path) -> int:
    """The least RLIMIT_DATA under which the check runs. It counts all private writable memory."""
    for megabytes in range(10, 500, 5):

        def limit(size: int = megabytes << 20) -> None:
            resource.setrlimit(resource.RLIMIT_DATA, (size, size))

        if not subprocess.run([*CHECK, library], capture_output=True, preexec_fn=limit).returncode:
            break
    return megabytes


def main(folder: Path) -> None:
    for requirement in WHEELS:
        zipfile.ZipFile(real.wheel(requirement, "3.12")).extractall(folder / "wheels")
    sizes = [path.stat().st_size for path in folder.rglob("*.so*")]
    print(f"{len(sizes)} libraries, {sum(sizes) / 1e9:.2f} GB")
    wheels = str(folder / "wheels")
    times = medians({"loop": ["sh", "-c", LOOP, wheels], "accelci": [*CHECK, wheels]}, rounds=5)
    print(f"readelf and nm: {times['loop']:.2f} s; accelci: {times['accelci']:.3f} s")
    goal("Times as fast", times["loop"] / times["accelci"], at_least=15)

    (folder / "large.s").write_text(".section .rodata\n.fill 1000000000, 1, 99\n")
    seconds(["gcc", "-shared", "-nostdlib", "large.s", "-o", "large.so"], cwd=folder)
    goal("MB of heap for a 1 GB library", heap_megabytes(folder / "large.so"), at_most=100)


with tempfile.TemporaryDirectory() as scratch:
    main(Path(scratch))
