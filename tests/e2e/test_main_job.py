"""`nox -s tpu_tests-<flavor>` on this repository's suite, with real wheels."""

import shutil

import pytest
from packaging.version import Version

from support import real, wheels
from support.scratch import REPO
from support.toy_jax import stamp

AT_BOTH_LEVELS = pytest.mark.parametrize(
    "has_libtpu",
    [pytest.param(False, marks=pytest.mark.slow), pytest.param(True, marks=pytest.mark.libtpu)],
)


@pytest.fixture
def repo(scratch):
    real.need_x86_linux()
    shutil.copy(REPO / "pyproject.toml", scratch.root)
    for folder in ("tests/accelerator", "requirements"):
        shutil.copytree(REPO / folder, scratch.root / folder)
    yield scratch
    shutil.rmtree(scratch.root / ".nox", ignore_errors=True)


def passes(repo, flavor, has_libtpu=True, **env):
    name = f"tpu_tests-{flavor}"
    result = repo.session(name, "-v", **env).expect(0, "SIMULATED")
    record = repo.record(name)
    assert ("Built on " in result.text) == ("libtpu" in record["packages"]) == has_libtpu
    assert record["lock"] == repo.artifact(name, "lock.txt").read_text()
    assert not {"nox", "invoke", "accelci"} & set(record["packages"])
    assert set(record["counts"]) == {"passed"}
    assert record["compile_check"]["compiled" if has_libtpu else "lowered"] > 20, record[
        "compile_check"
    ]
    assert "test_psum" in repo.junit_names(name, "multi")
    assert ("test_blocked_add" in repo.junit_names(name, "single")) == ("oldest" not in flavor)
    return record["packages"]


def test_the_main_job_behind_a_mirror_that_refuses_libtpu(repo, refusing_mirror):
    assert not Version(passes(repo, "pypi_latest", has_libtpu=False)["jax"]).is_prerelease
    assert refusing_mirror.refused == ["/simple/libtpu/"]
    why = repo.record("tpu_tests-pypi_latest")["simulation"]["without_libtpu"]
    assert why.startswith("No libtpu, as the index refuses or lacks libtpu.")


@pytest.mark.libtpu
def test_pypi_latest(repo):
    assert not Version(passes(repo, "pypi_latest")["jax"]).is_prerelease


@AT_BOTH_LEVELS
def test_python_3_10_and_its_old_jax(repo, has_libtpu, one_tpu_worker):
    packages = passes(repo, "pypi_latest", has_libtpu, JAXCI_PYTHON=real.python("3.10"))
    assert packages["jax"] == "0.6.2"


@pytest.mark.libtpu
def test_pypi_latest_with_the_oldest_libtpu(repo):
    repo.env["ACCELCI_DEPENDENCIES"] = "jax==0.10.2"
    assert passes(repo, "pypi_latest+oldest_supported_libtpu")["libtpu"] == "0.0.38"


@AT_BOTH_LEVELS
def test_the_nightly_flavors(repo, serve, tmp_path, has_libtpu, one_tpu_worker):
    index, day = serve("nightly"), stamp(1)
    versions = {"jax": "0.10.2", "jaxlib": "0.10.2"} | (
        {"libtpu": "0.0.42.1"} if has_libtpu else {}
    )
    for name, version in versions.items():
        nightly = f"{version}.dev{day}" + "+nightly" * (name == "libtpu")
        wheels.reversioned(real.wheel(f"{name}=={version}", "3.11"), nightly, index.folder)
    repo.env |= {
        "ACCELCI_NIGHTLY_INDEX": index.url,
        "ACCELCI_LIBTPU_LINKS": index.links,
        "PATH": f"{real.python('3.11').rpartition('/')[0]}:{repo.env['PATH']}",
        "UV_CACHE_DIR": str(tmp_path / "uv"),  # A gigabyte that no later run could use.
    }
    got = passes(repo, "nightly", has_libtpu, JAXCI_HERMETIC_PYTHON_VERSION="3.11")
    assert got["jax"] == got["jaxlib"] == f"0.10.2.dev{day}"
    if has_libtpu:
        assert got["libtpu"] == f"0.0.42.1.dev{day}+nightly"
        flavor = ("--flavor", "nightly+oldest_supported_libtpu")
        repo.accelci("lock", *flavor, "--python=3.11", "--output=lock").expect(0)
        assert "libtpu==0.0.42.1 " in (repo.root / "lock").read_text()
    shutil.rmtree(tmp_path / "uv")


@pytest.mark.slow
def test_a_package_editable_or_as_a_wheel_and_an_allowed_failure(scratch):
    scratch.write(
        "pyproject.toml",
        """
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [project]
        name = "mylib"
        version = "1"
        dependencies = ["six"]
        [tool.accelci.flavors.pypi_latest]
        allow-failure = true
        env.FROM_FLAVOR = "yes"
    """,
    )
    scratch.write("mylib/__init__.py", "import six")
    scratch.write(
        "tests/test_a.py",
        """
        import os, mylib
        def test_is_a_wheel():
            assert os.environ["FROM_FLAVOR"] == "yes" and "site-packages" in mylib.__file__
    """,
    )
    name = "cpu_tests-pypi_latest"
    scratch.session(name).expect(0, "skipped: Tests failed")
    assert scratch.record(name).items() >= {"exit_code": 1, "allowed_failure": True}.items()
    scratch.session(name, "-k", "nothing", nox=["-R"]).expect(1, "No tests ran")
    scratch.session(name, ACCELCI_INSTALL="wheel").expect(0, "1 passed")
    scratch.write("conftest.py", "")  # pytest now puts the sources first.
    scratch.session(name, ACCELCI_INSTALL="wheel").expect(1, "not the one installed")
    assert scratch.record(name)["exit_code"] == 3


@pytest.mark.slow
def test_force_python_and_versions_checked_after_the_last_step(scratch):
    scratch.configure("before-test = [['sh', '-c', 'rm -r \"$VIRTUAL_ENV\"/lib/*/*/jaxlib-*']]")
    nox = ["--force-python", real.python("3.12", "3.13")]
    scratch.session("cpu_tests-pypi_latest", nox=nox).expect(1, "should hold jaxlib")


@pytest.mark.slow
def test_the_built_wheel_alone_on_the_oldest_python(scratch, tmp_path):
    real.uv("build", "--wheel", "--out-dir", tmp_path / "dist", real.REPO)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    real.uv("venv", "--python", real.python("3.10"), tmp_path / "venv")
    real.uv("pip", "install", "--python", tmp_path / "venv/bin/python", wheel)
    scratch.python = tmp_path / "venv/bin/python"
    scratch.configure(
        "clusters.c = { provider = 'local', steps = [{ name = 's', run = ['true'] }] }"
    )
    (scratch.root / "noxfile.py").unlink()
    scratch.accelci("init").expect(0, "Wrote .github")
    scratch.session("nodes-c").expect(0, "passed on 2 nodes")  # In nox's own script venv.
    scratch.run("invoke", "cudart.check", scratch.python.resolve()).expect(0, "none")
