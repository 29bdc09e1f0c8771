import json
import random
import re
import subprocess
import sys
import zipfile

import pytest

from accelci.cudart import collect, facts
from accelci.errors import UsageError
from support import binaries
from support.binaries import CALL, LOADER, PLAIN
from support.linkage import MODES, code, report, verdicts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a compiler that makes ELF")


def findings(path, mode="dynamic", **options):
    return {
        finding.kind: finding for finding in report(path, mode=mode, **options).files[0].findings
    }


@pytest.mark.parametrize(
    ("source", "flags", "language"),
    [
        ("int cuda_flush(void); int f(void) { return cuda_flush(); }", [], "c"),
        ("int cudaHelperInit(void); int f(void) { return cudaHelperInit(); }", [], "c"),
        ("int cuInit(int); int f(void) { return cuInit(0); }", [], "c"),
        ("int my_cudaMalloc(void); int f(void) { return my_cudaMalloc(); }", [], "c"),
        ("namespace cuda { int cudaMalloc(); } int f() { return cuda::cudaMalloc(); }", [], "cpp"),
        ("int cudaMalloc(void) { return 0; } int f(void) { return cudaMalloc(); }", [], "c"),
        (PLAIN, ["-Wl,-soname,libcudart_tools.so,-rpath,/opt/libcudart.so.13"], "c"),
        (PLAIN, ["-Wl,-soname,libcuda_x.so,--default-symver"], "c"),
    ],
)
def test_a_projects_own_names_are_never_blamed(shop, source, flags, language):
    path = shop.compile("libown.so", source, *flags, language=language)
    assert verdicts(path) == ("none", list(MODES))
    assert [code(path, mode=mode) for mode in MODES] == [0, 1, 1]


def test_a_helper_library_and_the_driver_are_not_the_runtime(shop):
    helper = shop.compile("libcudart_helper.so", PLAIN, "-Wl,-soname,libcudart_helper.so")
    driver = shop.compile("gone/libcuda.so.1", PLAIN, "-Wl,-soname,libcuda.so.1")
    path = shop.compile("libown.so", PLAIN, helper, driver, "-Wl,-rpath,$ORIGIN")
    driver.unlink()
    assert code(path, mode="dynamic", strict=True) == 0


@pytest.mark.parametrize("headers", ["with section headers", "without"])
@pytest.mark.parametrize(
    ("name", "source", "flags"),
    [
        ("lib.so", CALL, []),
        ("lib.so", CALL, ["-Wl,--hash-style=sysv", "-s"]),
        ("lib.so", CALL, ["-fvisibility=hidden", "-nostdlib"]),  # An empty GNU hash table.
        ("lib.so", "__attribute__((weak)) " + CALL, []),
        ("lib.so", CALL.replace("cudaMalloc", "__cudaRegisterFatBinary"), []),
        ("lib.so", CALL.replace("cudaMalloc", "cudaMemcpy_ptds"), ["-fno-plt"]),
        ("program", CALL.replace("entry", "main"), ["-Wl,--unresolved-symbols=ignore-all,-E"]),
    ],
)
def test_unresolved_calls_are_those_that_readelf_shows(shop, name, source, flags, headers):
    path = shop.compile(name, source, *flags)
    expected = re.findall(r"UND (_*cuda\w+)", shop.run("readelf", "-W", "--dyn-syms", path))
    if headers == "without":
        shop.changed(path, binaries.without_section_headers)
    assert verdicts(path) == ("unresolved", [])
    assert list(findings(path)["unresolved"].symbols) == expected


def test_the_regression_that_the_original_guard_was_written_for(shop, scratch):
    calls = ["cudaGetDevice", "cudaMemset", "cudaSetDevice"]
    source = "".join(f"int {c}(void); int use_{c}(void) {{ return {c}(); }}\n" for c in calls)
    path = shop.compile("libnccl-net.so", source + LOADER % "libcudart.so")
    scratch.accelci("cudart.check", path, "--mode", "dynamic").expect(1, ", ".join(calls), "dlsym")
    assert code(path, mode="dynamic", allowed_symbols=("cuda?etDevice",)) == 1
    assert code(path, mode="dynamic", allowed_symbols=("cuda?etDevice", "cudaMemset")) == 0


@pytest.mark.parametrize(
    "soname",
    ["libcudart.so", "libcudart.so.11.0", "libcudart-1a2b3c4d.so.13", "libcudart.e8e8b82a.so.12"],
)
def test_needed_under_any_name(shop, soname):
    path = shop.compile("lib.so", CALL, shop.runtime(soname))
    assert f"[{soname}]" in shop.run("readelf", "-d", path)
    assert verdicts(path) == ("shared", ["shared"])
    assert "`shared`" in findings(path)["needed"].fix
    assert verdicts(shop.changed(path, binaries.without_section_headers)) == ("shared", ["shared"])


def test_needed_by_absolute_path(shop):
    path = shop.compile("lib.so", CALL, shop.compile("far/libcudart.so.12", PLAIN))
    assert verdicts(path) == ("shared", ["shared"])


@pytest.mark.parametrize("tags", ["--disable-new-dtags", "--enable-new-dtags"])
def test_rpath_is_inherited_and_runpath_is_not(shop, tags):
    low = shop.compile(
        "deps/liblow.so", CALL, shop.runtime("libcudart.so.12"), "-Wl,-soname,liblow.so"
    )
    mid = shop.compile("far/libmid.so", PLAIN, low, "-Wl,-soname,libmid.so")
    top = shop.compile("libtop.so", PLAIN, mid, f"-Wl,{tags},-rpath,$ORIGIN/far:${{ORIGIN}}/deps")
    if tags == "--disable-new-dtags":
        assert findings(top)["needed"].chain == ("libmid.so", "liblow.so", "libcudart.so.12")
        assert verdicts(top) == ("none", ["shared"])
    else:
        assert findings(top)["missing-dependency"].chain == ("libmid.so", "liblow.so")
        assert (code(top, mode="dynamic"), code(top, mode="dynamic", strict=True)) == (0, 3)
        assert code(top, mode="dynamic", library_path=[str(low.parent)]) == 1


def wheel_of(shop, name, *files):
    with zipfile.ZipFile(path := shop.folder / f"{name}-1-py3-none-any.whl", "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(shop.folder))
    return path


@pytest.mark.parametrize("rpath", ["$ORIGIN/../runtimes", "$ORIGIN", "runtimes", "{}/runtimes"])
def test_a_bundled_runtime_must_be_where_the_loader_looks(shop, monkeypatch, rpath):
    monkeypatch.chdir(shop.folder)
    runtime = shop.runtime("libcudart-0a1b2c3d.so.12")
    path = shop.compile("demo/ext.so", CALL, runtime, f"-Wl,-rpath,{rpath.format(shop.folder)}")
    wheel, is_reached = wheel_of(shop, "demo", path, runtime), rpath == "$ORIGIN/../runtimes"
    assert ("out-of-reach" not in findings(wheel, mode="shared")) == is_reached
    assert [code(wheel, mode="shared", strict=s) for s in (False, True)] == [0, 1 - is_reached]
    apart = wheel_of(shop, "ext", path), wheel_of(shop, "runtime", runtime)
    # If the runtime is not bundled, the loader finds it through the absolute path.
    if not rpath.startswith("{"):
        assert code(*apart, mode="shared", strict=True) == 1 - is_reached
        assert code(path, runtime, mode="shared", strict=True) == 1 - is_reached


def test_other_ways_to_miss_a_bundled_runtime(shop):
    runtime = shop.compile("runtimes/libcudart.so.12", "int cudaMalloc(void) { return 0; }")
    linked = ["-L", runtime.parent, "-l:libcudart.so.12"]
    for name, source, flags, expected in (
        ("by_path.so", CALL, [runtime], True),
        ("opens.so", LOADER % runtime.name, [], True),
        ("finds.so", LOADER % runtime.name, ["-Wl,-rpath,$ORIGIN/runtimes"], False),
        ("demo-1.data/platlib/lost.so", CALL, linked, True),
        ("demo-1.data/platlib/moved.so", CALL, [*linked, "-Wl,-rpath,$ORIGIN/runtimes"], False),
    ):
        wheel = wheel_of(shop, "demo", shop.compile(name, source, *flags), runtime)
        kinds = [finding.kind for file in report(wheel).files for finding in file.findings]
        assert ("out-of-reach" in kinds) == expected, name


@pytest.mark.parametrize(("tags", "expected"), [("disable", 0), ("enable", 1)])
def test_a_bundled_library_may_rely_on_the_rpath_of_its_user(shop, tags, expected):
    runtime = shop.runtime("libcudart-0a1b2c3d.so.12")
    helper = shop.compile("runtimes/libhelper.so", CALL, runtime, "-Wl,-soname,libhelper.so")
    flags = f"-Wl,--{tags}-new-dtags,-rpath,$ORIGIN/../runtimes"
    path = shop.compile("demo/ext.so", PLAIN, helper, flags)
    assert (
        code(wheel_of(shop, "demo", path, helper, runtime), mode="shared", strict=True) == expected
    )
    load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(path)!r})"]
    assert subprocess.run(load, capture_output=True).returncode == expected


def test_a_version_tag_marks_a_symbol_of_a_future_runtime(shop):
    runtime = shop.runtime("libcudart.so.14", "-Wl,--default-symver")
    path = shop.compile("lib.so", CALL.replace("cudaMalloc", "cudaFutureCall"), runtime)
    assert findings(path)["unresolved"].symbols == ("cudaFutureCall",)


def test_dlopen_directly_or_through_a_shim(shop):
    assert verdicts(shop.compile("a.so", LOADER % "libcudart.so.13")) == ("dlopen", list(MODES))
    assert code(shop.folder / "a.so", mode="dlopen", cuda_major=12) == 1
    assert "unversioned-dlopen" in findings(shop.compile("b.so", LOADER % "libcudart.so"))
    shim = shop.compile(
        "libshim.so", LOADER % "libcudart.so.13" + "int cudaMalloc(void) { return 0; }"
    )
    assert code(shop.compile("c.so", CALL, shim), mode="dynamic") == 0


@pytest.mark.parametrize(
    ("bits", "order", "machine"), [(64, "<", 183), (32, "<", 40), (64, ">", 22), (32, ">", 20)]
)
def test_other_architectures(shop, bits, order, machine):
    path = shop.folder / "lib.so"
    path.write_bytes(binaries.foreign(bits, order, machine, "libcudart.so.12", "cudaFree"))
    assert re.search("UND cudaFree", shop.run("readelf", "-W", "-D", "-s", path))
    found = findings(path)
    assert (found["needed"].chain, found["unresolved"].symbols) == (
        ("libcudart.so.12",),
        ("cudaFree",),
    )


@pytest.mark.parametrize("operation", ["rcs", "rcsT"])
def test_objects_and_archives(shop, operation):
    user = shop.compile("a_member_with_a_long_name.o", CALL)
    shop.run("ar", operation, "libuser.a", shop.compile("plain.o", "int x;"), user)
    shop.run(
        "ar",
        operation,
        "libboth.a",
        user,
        shop.compile("b.o", "int cudaMalloc(void) { return 0; }"),
    )
    assert verdicts(user) == verdicts(shop.folder / "libuser.a") == ("unresolved", [])
    assert verdicts(shop.folder / "libboth.a") == ("none", list(MODES))


def test_what_cannot_be_judged_is_never_a_pass(shop):
    whole = shop.compile("whole.so", PLAIN, "-g").read_bytes()
    shop.run("objcopy", "--only-keep-debug", "whole.so", "debug.so")
    shop.compile("slim.o", CALL, "-flto")
    shop.run("ar", "rcs", "cut.a", shop.compile("one.o", PLAIN), shop.compile("two.o", CALL))
    shop.changed(shop.folder / "cut.a", lambda data: data[: data.index(b"two.o/")])
    broken = {"empty.so": b"", "text.so": b"hello", "body.so": whole[:900], "table.so": whole[:-9]}
    for name, content in {**broken, "x.whl": b"PK", "head.so": bytes(4) + whole[4:]}.items():
        (shop.folder / name).write_bytes(content)
    (shop.folder / "dangling.so").symlink_to("nowhere")
    (shop.folder / "loop.so").symlink_to("loop.so")
    for name in (
        *broken,
        "x.whl",
        "head.so",
        "debug.so",
        "slim.o",
        "cut.a",
        "dangling.so",
        "loop.so",
    ):
        assert verdicts(shop.folder / name) == ("unknown", []), name
        assert code(shop.folder / "whole.so", shop.folder / name) == 3, name
    (shop.folder / "program").write_bytes(whole[:3])
    assert code(shop.folder / "whole.so", shop.folder / "program") == 3
    cut = shop.changed(shop.compile("bad.so", CALL), lambda data: data[:-9])
    assert code(cut, mode="dynamic") == 1


def test_a_lib_folder(shop):
    lib = shop.compile("lib/libgood.so.1.0", LOADER % "libcudart.so.13").parent
    shop.compile("lib/tests/libbad.so", CALL)
    (lib / "libgood.so.1").symlink_to("libgood.so.1.0")
    (lib / "again").symlink_to(".")
    (lib / "libgood.so").write_text("/* GNU ld script */\nINPUT(libgood.so.1)\n")
    (lib / "libgood.la").write_text("# libtool")
    assert [file.path.rpartition("/")[2] for file in report(lib).files] == [
        "libgood.so.1.0",
        "libbad.so",
    ]
    assert code(lib, mode="dynamic") == 1
    assert code(lib, mode="dynamic", exclude=["tests/*"]) == 0
    assert code(lib, mode="dynamic", include=["libgood*"]) == 0
    assert code(lib, include=["nothing"]) == code(lib / "libgood.so") == code(lib, lib / "*.x") == 2


def test_an_archive_past_the_limit_is_refused(shop, monkeypatch):
    with zipfile.ZipFile(shop.folder / "big.whl", "w") as wheel:
        wheel.writestr("lib.so", bytes(2000))
    monkeypatch.setattr(collect, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(UsageError, match="over the limit"):
        report(shop.folder / "big.whl")


@pytest.mark.parametrize("name", ["lib.so", "lib.o", "lib.a"])
def test_mutations_never_crash_the_parser_and_truncations_never_pass(shop, name):
    runtime = shop.runtime("libcudart.so.13", "-Wl,--default-symver")
    shop.compile("lib.so", CALL, runtime, "-Wl,-z,noseparate-code,-z,norelro")
    shop.run("ar", "rcs", "lib.a", shop.compile("lib.o", CALL))
    original, target = (shop.folder / name).read_bytes(), shop.folder / f"mutant-{name}"
    generator, damaged = random.Random(0), 0
    for _ in range(1500):
        data = bytearray(original)
        for _ in range(generator.randint(1, 8)):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 0x7F, 0x80, 0xFF])
        target.write_bytes(data)
        damaged += bool(facts.read(target).damage)
    assert damaged > 100
    for size in range(9, len(original), 37):
        target.write_bytes(original[:size])
        assert facts.read(target).damage, size


def test_the_command(shop, scratch):
    paths = [shop.compile(name, LOADER % "libcudart.so.13") for name in ("a b.so", "c.so")]
    result = scratch.accelci("cudart.check", "--mode", "dlopen", *paths, "--json", PATH="").expect(
        0
    )
    files = [
        {"path": str(p), "linkage": "dlopen", "verdict": "pass", "findings": []} for p in paths
    ]
    assert json.loads(result.stdout) == {"mode": "dynamic", "files": files}
    scratch.run("invoke", "cudart.check", shop.folder / "*.so", "--mode", "static").expect(
        1, "No file is"
    )
    scratch.accelci("cudart.check", "--help").expect(0, "--allow-symbol")
    scratch.accelci("cudart.check", paths[0], "--mode", "dinamic").expect(2, "'dynamic'")
    scratch.accelci("cudart.check").expect(2, "path")


def test_a_symbol_that_the_given_runtime_lacks_fails_by_name(shop):
    old = shop.runtime("libcudart.so.12")
    source = (
        "int cudaMalloc(void), cudaFree(void); int f(void) { return cudaMalloc() + cudaFree(); }"
    )
    needs = shop.compile("needs.so", source, old)
    weak = shop.compile("weak.so", "__attribute__((weak)) " + source, old)
    (file,) = report(needs, mode="shared", library_path=[str(old.parent)]).files
    assert [(f.kind, f.symbols) for f in file.findings] == [("missing-symbol", ("cudaFree",))]
    assert code(needs, library_path=[str(old.parent)]) == 1
    assert code(weak, mode="shared", library_path=[str(old.parent)]) == 0
