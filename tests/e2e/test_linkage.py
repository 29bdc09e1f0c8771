"""The linkage check on NVIDIA's real runtime and on released wheels."""

import zipfile

import pytest
from elftools.elf.elffile import ELFFile

from accelci.cudart import facts, names
from support import binaries, real
from support.binaries import CALL
from support.linkage import code, report, verdicts


@pytest.fixture(scope="session")
def cuda_lib(tmp_path_factory):
    """NVIDIA's real runtime, shared and static."""
    real.need_x86_linux()
    folder = tmp_path_factory.mktemp("cuda")
    zipfile.ZipFile(real.wheel("nvidia-cuda-runtime==13.0.96", "3.11")).extractall(folder)
    return folder / "nvidia/cu13/lib"


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["-s"],
        ["-s", "-fvisibility=hidden", "-Wl,--gc-sections"],
        ["-s", "-flto", "-fuse-ld=gold"],
    ],
)
def test_the_real_static_runtime_is_found(shop, cuda_lib, flags):
    source = CALL.replace("int entry", '__attribute__((visibility("default"))) int entry')
    path = shop.compile("lib.so", source, cuda_lib / "libcudart_static.a", *flags)
    assert verdicts(path) == ("static", ["static"])
    assert verdicts(shop.changed(path, binaries.without_section_headers)) == ("static", ["static"])


def test_the_real_shared_runtime(shop, cuda_lib):
    runtime = cuda_lib / "libcudart.so.13"
    assert verdicts(runtime)[0] == verdicts(cuda_lib / "libcudart_static.a")[0] == "runtime"
    with runtime.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        exported = {s.name for s in symbols if s["st_info"].type == "STT_FUNC" and s["st_value"]}
    assert exported == facts.read(runtime).defines <= names.runtime_symbols()
    path = shop.compile("lib.so", CALL, runtime)
    assert [code(path, mode="shared", cuda_major=major) for major in (13, 12)] == [0, 1]


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("jax-cuda13-plugin==0.10.2", {"dlopen": 10, "none": 1}),
        ("cuda-bindings==13.5.1", {"static": 2, "none": 29}),
        ("nvidia-cuda-runtime==13.0.96", {"runtime": 2, "unresolved": 1}),  # libcudadevrt.a
        ("torchvision==0.24.1", {"shared": 2, "static": 1, "runtime": 1, "none": 5}),
        pytest.param("jax-cuda13-pjrt==0.12.1", {"dlopen": 1}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_real_wheels(requirement, expected):
    real.need_x86_linux()
    linkages = [file.linkage for file in report(real.wheel(requirement, "3.12")).files]
    assert {kind: linkages.count(kind) for kind in linkages} == expected
