"""Provide a CUDA toolkit, from NVIDIA's wheels or from the system."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from accelci import process
from accelci.errors import Unavailable


def requirement(version: str) -> str:
    # Unless named here, crt and nvvm resolve to their newest release, and every compile fails.
    return f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]=={version}"


def from_wheels(venv: Path, root: Path) -> None:
    """Link the wheels into one folder, with the lib64 and libcudart.so that builds look for."""
    shutil.rmtree(root, ignore_errors=True)
    for part in ("bin", "include", "lib", "nvvm"):
        (root / part).mkdir(parents=True)
        for entry in sorted(venv.glob(f"lib/*/site-packages/nvidia/*/{part}/*")):
            if not (root / part / entry.name).exists():
                (root / part / entry.name).symlink_to(entry)
    (root / "lib64").symlink_to("lib")
    for library in list(root.glob("lib/lib*.so.*")):
        link = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)


def on_system(env: Mapping[str, str]) -> Path:
    named = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    nvcc = shutil.which("nvcc", path=env.get("PATH"))
    root = Path(named or (Path(nvcc).resolve().parents[1] if nvcc else "/usr/local/cuda"))
    if not (root / "bin/nvcc").exists():
        raise Unavailable(
            f"There is no CUDA toolkit in {root}. Set CUDA_HOME, or use --toolkit pypi."
        )
    return root.absolute()


def version(root: Path) -> str:
    """Return nvcc's version, or the runtime's if the wheels have no nvcc, as for CUDA 12."""
    if (root / "bin/nvcc").exists():
        banner = process.capture([root / "bin/nvcc", "--version"]).stdout
        if match := re.search(r", V([\d.]+)", banner):
            return match[1]
    for library in root.glob("lib64/libcudart.so.*"):
        return library.name.removeprefix("libcudart.so.")
    raise Unavailable(f"The CUDA toolkit in {root} has no working nvcc and no runtime.")


def environment(root: Path, inherited: Mapping[str, str]) -> dict[str, str]:
    def first(name: str, folder: str) -> str:
        return os.pathsep.join(filter(None, [str(root / folder), inherited.get(name)]))

    env = {"CUDA_HOME": str(root), "CUDA_PATH": str(root), "PATH": first("PATH", "bin")}
    # A shared build has no RUNPATH, and must not load some other libcudart of the host.
    env["LD_LIBRARY_PATH"] = first("LD_LIBRARY_PATH", "lib64")
    if (root / "bin/nvcc").exists():
        env["CUDACXX"] = str(root / "bin/nvcc")
    return env
