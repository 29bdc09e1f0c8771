"""What each flavor resolves to and installs: real uv and nox, tiny wheels on loopback."""

import functools
import hashlib
import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from accelci import config
from accelci.errors import Unavailable
from accelci.flavors import interpreter, lockfile, sources
from support import real, toy_jax, wheels
from support.scratch import need
from support.toy_jax import stamp

OLDEST = "+oldest_supported_libtpu"


@pytest.fixture
def lock(scratch, stable):
    def lock(flavor, *args, **env):
        return scratch.accelci("lock", "--flavor", flavor, "--output", "out.txt", *args, **env)

    return lock


@pytest.fixture
def versions(scratch, lock):
    def versions(flavor, *args, **env):
        lock(flavor, *args, **env).expect(0)
        made = lockfile.read(scratch.root / "out.txt")
        assert all(entry.hashes for entry in made.entries)
        assert "://" not in str(made)
        return {name: str(version) for name, version in made.versions.items()}

    return versions


def install(scratch, session, *args, **env):
    return scratch.session(session, *args, nox=["--install-only"], **env)


def installed(scratch, session):
    folder = scratch.root / ".nox" / session.replace("+", "-")
    listing = real.uv("pip", "list", "--format=json", "--python", folder / "bin/python")
    return {package["name"]: package["version"] for package in json.loads(listing)}


def test_latest_has_the_pinned_libtpu_not_the_newest(versions):
    assert versions("pypi_latest")["libtpu"] == "0.0.30"
    assert "libtpu" not in versions("pypi_latest", "--accelerator", "cpu")
    assert versions("pypi_latest", "--as-of", "2025-11-30")["jax"] == "0.8.0"


def test_what_holds_jax_back_is_said(scratch, stable, lock):
    assert "holds" not in lock("pypi_latest").expect(0).text
    stable.add("jax", "1.0", uploaded="2026-01-01", python=">=3.98")
    lock("pypi_latest").expect(0, "holds jax back at 0.9.0; 1.0 is out")
    scratch.configure("dependencies = ['jax<0.9']")
    lock("pypi_latest").expect(0, "requirements hold jax back at 0.8.0")


def test_nightly_is_the_newest_complete_day_and_the_rest_is_stable(scratch, nightly, versions):
    scratch.configure("dependencies = ['six', 'jax<0.9']")
    toy_jax.add_nightly(nightly, 3)
    expected = toy_jax.add_nightly(nightly, 2)
    toy_jax.add_nightly(nightly, 1, without=["libtpu"])
    toy_jax.add_nightly(nightly, 0, without=["jaxlib"])
    nightly.add("six", "9.0")
    got = versions("nightly")
    assert (got["jax"], got["jaxlib"], got["six"]) == (expected, expected, "1.0")
    assert got["libtpu"] == f"0.0.32.dev{stamp(2)}+nightly"
    assert versions("nightly", "--as-of", stamp(3))["jax"].endswith(stamp(3))
    cuda = versions("nightly", "--accelerator", "cuda", ACCELCI_CUDA_VERSION="12")
    assert cuda["jax-cuda12-pjrt"] == cuda["jaxlib"] == f"0.9.1.dev{stamp(1)}"
    assert "cublas" in cuda


def test_nightly_never_falls_back(scratch, nightly, lock):
    nightly.add("jax", "0.9.0")
    lock("nightly").expect(3, "no nightly of libtpu", nightly.links, "ACCELCI_LIBTPU_LINKS")
    without_libtpu = functools.partial(lock, "nightly", "--no-libtpu")
    without_libtpu().expect(3, "only releases up to 0.9.0", nightly.url, "ACCELCI_NIGHTLY_INDEX")
    toy_jax.add_nightly(nightly, 8)
    lock("nightly").expect(3, "8 days old", nightly.links, "ACCELCI_LIBTPU_LINKS")
    assert not (scratch.root / "out.txt").exists()
    lock("nightly", ACCELCI_NIGHTLY_MAX_AGE_DAYS="8").expect(0)
    nightly.status = 500
    lock("nightly").expect(3, "500", nightly.links, "ACCELCI_LIBTPU_LINKS")
    without_libtpu().expect(3, "500", nightly.url, "ACCELCI_NIGHTLY_INDEX")


def test_oldest_libtpu(scratch, nightly, versions):
    assert versions("pypi_latest" + OLDEST)["libtpu"] == "0.0.25"
    assert versions("pypi_latest" + OLDEST, ACCELCI_OLDEST_LIBTPU_WEEKS="13")["libtpu"] == "0.0.20"
    assert (
        versions("pypi_latest" + OLDEST, ACCELCI_OLDEST_LIBTPU_VERSION="0.0.10")["libtpu"]
        == "0.0.10"
    )
    toy_jax.add_nightly(nightly, 0, without=["libtpu"])
    # 0.0.31 was released early enough, but is newer than the pin.
    assert versions("nightly" + OLDEST)["libtpu"] == "0.0.30"
    nightly.add("libtpu-nightly", "0.1.dev20240722+nightly")
    legacy = versions("nightly" + OLDEST, LIBTPU_OLDEST_VERSION_DATE="20240722")
    assert legacy["libtpu-nightly"] == "0.1.dev20240722+nightly"
    assert "libtpu" not in legacy
    other = {"ACCELCI_OLDEST_LIBTPU_VERSION": "0.0.10"}
    install(scratch, "tpu_tests-nightly" + OLDEST, "--lock", "out.txt", **other).expect(
        1, "in place of"
    )


def test_own_flavors(scratch, nightly, versions, lock):
    dated = toy_jax.add_nightly(nightly, 30)
    toy_jax.add_nightly(nightly, 0)
    wheels.tiny(scratch.root / "dist", "jaxlib", "0.9.0+local")
    scratch.configure(f"""
        dependencies = ["jax>=0.7"]
        flavors.exact = {{ jax = "0.8.0", libtpu = "0.0.26", dependencies = ["six"] }}
        flavors.lowest.jax = "lowest"
        flavors.dated.nightly-date = {stamp(30)}
        flavors.gap.nightly-date = {stamp(29)}
        flavors.local.wheels = "dist"
        flavors.unknown.jax = "0.7.7"
    """)
    assert (
        versions("exact").items() >= {"jaxlib": "0.8.0", "libtpu": "0.0.26", "six": "1.0"}.items()
    )
    assert versions("lowest")["jax"] == "0.8.0"
    assert versions("dated")["jaxlib"] == dated
    assert versions("local")["jaxlib"] == "0.9.0+local"
    lock("gap").expect(3, "nearest complete date")
    lock("unknown").expect(2, "0.7.7")
    lock("exakt").expect(2, "Did you mean 'exact'")


def test_lowest_versions_leave_jax_to_the_flavor_and_the_test_runner_new(
    scratch, stable, nightly, versions
):
    today = toy_jax.add_nightly(nightly, 0)
    stable.add("pytest", "8.0", uploaded="2025-01-01")
    for version in "123":
        stable.add("direct", version, ["indirect>=2"], uploaded="2025-01-01")
        stable.add("indirect", version, uploaded="2025-01-01")
    scratch.write(
        "pyproject.toml", "[project]\nname = 'a'\nversion = '1'\ndependencies = ['direct>=2']"
    )
    scratch.configure("""
        install = "dependencies"
        flavors.direct.resolution = "lowest-direct"
        flavors.all = { jax = "nightly", resolution = "lowest" }
    """)
    names = ("direct", "indirect", "jax", "pytest")
    assert [*map(versions("direct").get, names)] == ["2", "3", "0.9.0", "9.0"]
    assert [*map(versions("all").get, names)] == ["2", "2", today, "9.0"]


def test_lowest_direct_covers_every_kind_of_requirement_and_names_the_unbounded(scratch, stable):
    names = ("own", "of-extra", "of-group", "of-file", "of-config", "unbounded")
    for name, version in itertools.product(names, "123"):
        stable.add(name, version, uploaded="2025-01-01")
    scratch.write(
        "pyproject.toml",
        """
        [project]
        name = "a"
        version = "1"
        dependencies = ["own>=2", "unbounded", "of-group"]
        optional-dependencies.test = ["of-extra>=2"]
        [dependency-groups]
        test = ["of-group>=2", "jax>=0.8"]
        """,
    )
    scratch.write("a.py", "")
    scratch.write("more.txt", "of-file>=2")
    scratch.configure("""
        extras = ["test"]
        dependency-groups = ["test"]
        requirements = ["more.txt"]
        dependencies = ["of-config>=2"]
        flavors.floor = { jax = "lowest", resolution = "lowest-direct" }
    """)
    result = scratch.accelci("lock", "--flavor=floor", "--accelerator=cpu", "--output=lock")
    result.expect(0, "no lower bound for unbounded, so")
    pins = set((scratch.root / "lock").read_text().split())
    assert pins >= {*(f"{name}==2" for name in names[:-1]), "unbounded==1", "jax==0.8.0"}


def test_a_links_page_as_a_bucket_serves_it(scratch, serve):
    wheel = "six-{}-py3-none-any.whl".format
    index = serve("links")
    index.links_page = f"""<base href="/files/">
        <a href="{wheel(1)}#sha256=AB">any text</a>
        <a href="{wheel(2)}" data-yanked>{wheel(2)}</a>
        <a href="{wheel(3)}" data-requires-python="&gt;=3.99">{wheel(3)}</a>"""
    python = interpreter.inspect(Path(sys.executable))
    source = sources.Source("libtpu-links", index.links, config.load(scratch.root, {}), python)
    [found] = source.wheels("six")
    assert (found.location, found.sha256) == (f"http://{index.host}/files/{wheel(1)}", "ab")
    index.links_page = '<meta name="pypi:repository-version" content="2.0">'
    with pytest.raises(Unavailable, match="Cannot read libtpu-links"):
        source.wheels("six")


def test_stray_settings_change_nothing(scratch, nightly, versions):
    scratch.configure("dependencies = ['six']")
    clean = versions("pypi_latest")
    nightly.add("jax", "5.0")
    scratch.write("pyproject.toml", "[tool.uv]\noverride-dependencies = ['jax==0.8.0']")
    stray = {
        "UV_RESOLUTION": "lowest",
        "UV_PRERELEASE": "allow",
        "UV_EXCLUDE_NEWER": "2025-07-01",
        "UV_EXTRA_INDEX_URL": nightly.url,
        "UV_FIND_LINKS": nightly.links,
    }
    assert versions("pypi_latest", **stray) == clean


@pytest.mark.parametrize("where", ["UV_DEFAULT_INDEX", "PIP_INDEX_URL", "uv.toml", "pip.conf"])
def test_the_mirror_and_credentials_are_used_and_never_shown(scratch, stable, nightly, lock, where):
    toy_jax.add_nightly(nightly, 0)
    stable.login = nightly.login = "me:hunter2"
    url = stable.url.replace("//", "//me:hunter2@")
    scratch.env = {
        k: v for k, v in scratch.env.items() if not k.endswith(("DEFAULT_INDEX", "INDEX_URL"))
    }
    scratch.env["XDG_CONFIG_HOME"] = str(scratch.root / "config")
    scratch.env["ACCELCI_NIGHTLY_INDEX"] = nightly.url.replace("//", "//me:hunter2@")
    if where == "uv.toml":
        scratch.write(where, f"[[index]]\nname = 'corp'\nurl = '{stable.url}'\ndefault = true")
        scratch.env |= {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": "hunter2"}
    elif where == "pip.conf":
        scratch.write("config/pip/pip.conf", f"[global]\nindex-url = {url}")
    else:
        scratch.env[where] = url
    shown = lock("nightly", "--accelerator", "cpu").expect(0).text
    assert "/simple/pytest/" in stable.requests
    nightly.status = 403
    shown += scratch.session("cpu_tests-nightly").expect(1, "403").text
    shown += scratch.accelci("doctor", "--json").expect(0).text
    shown += (scratch.root / "out.txt").read_text() + str(scratch.record("cpu_tests-nightly"))
    assert "hunter2" not in shown


def test_the_venv_is_resolved_afresh_and_synced_exactly(scratch, nightly):
    scratch.configure("dependencies = ['six']")
    first = toy_jax.add_nightly(nightly, 1)
    install(scratch, "tpu_tests-nightly").expect(0)
    scratch.configure("")
    second = toy_jax.add_nightly(nightly, 0)
    scratch.session("tpu_tests-nightly", nox=["-R", "--install-only"]).expect(0, "Keeping")
    assert installed(scratch, "tpu_tests-nightly").items() >= {"jax": first, "six": "1.0"}.items()
    install(scratch, "tpu_tests-nightly").expect(0)
    now = installed(scratch, "tpu_tests-nightly")
    assert now["jax"] == second
    assert set(now) == {"jax", "jaxlib", "libtpu", "pytest", "pytest-xdist"}


def test_a_lock_installs_just_that_by_hash(scratch, nightly, lock):
    locked = toy_jax.add_nightly(nightly, 1)
    lock("nightly").expect(0)
    wheel = next(nightly.folder.glob("jax-*"))
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() in (scratch.root / "out.txt").read_text()
    toy_jax.add_nightly(nightly, 0)
    shutil.rmtree(scratch.env["ACCELCI_CACHE_DIR"])
    install(scratch, "tpu_tests-nightly", "--lock", "out.txt").expect(0)
    assert installed(scratch, "tpu_tests-nightly")["jax"] == locked
    install(scratch, "tpu_tests-pypi_latest", "--lock", "out.txt").expect(
        1, "for the flavor nightly"
    )
    shutil.rmtree(scratch.env["ACCELCI_CACHE_DIR"])
    toy_jax.add_nightly(nightly, 1, body="changed = True")
    install(scratch, "tpu_tests-nightly", "--lock", "out.txt").expect(1, "another hash")


def test_locked_uses_the_kept_lock_until_the_requirements_change(scratch, stable):
    install(scratch, "tpu_tests-pypi_latest", "--locked").expect(
        1, "invoke lock --flavor pypi_latest"
    )
    scratch.run("invoke", "lock", "--as-of", "20250701").expect(
        0, "requirements/tpu-pypi_latest-py"
    )
    install(scratch, "tpu_tests-pypi_latest", "--locked").expect(0)
    assert installed(scratch, "tpu_tests-pypi_latest")["jax"] == "0.8.0"
    scratch.configure("dependencies = ['six']")
    install(scratch, "tpu_tests-pypi_latest", "--locked").expect(1, "have changed")


def test_a_rebuilt_local_wheel_replaces_the_one_of_its_version(scratch, stable):
    scratch.configure("flavors.local.wheels = 'dist'")
    for build in (1, 2):
        wheels.tiny(scratch.root / "dist", "jaxlib", "0.9.0", body=f"print({build})")
        install(scratch, "cpu_tests-local").expect(0)
        python = scratch.root / ".nox/cpu_tests-local/bin/python"
        assert subprocess.check_output([python, "-Bc", "import jaxlib"]) == b"%d\n" % build


def test_a_project_without_a_package(scratch, stable, versions, lock):
    for name in ("dependency", "from-extra", "from-group", "from-file", "unwanted"):
        stable.add(name, "1.0", uploaded="2025-01-01")
    scratch.write("test needs.in", "-r more.in\n")
    scratch.write("more.in", "from-file\n")
    scratch.write(
        "pyproject.toml",
        """
        [project]
        name = "app"
        version = "1"
        dependencies = ["dependency", "unwanted; python_version < '3'"]
        optional-dependencies = { all = ["app[one]"], one = ["from-extra"], other = ["unwanted"] }
        [dependency-groups]
        test = ["from-group"]
        [tool.accelci]
        extras = ["all"]
        dependency-groups = ["test"]
        requirements = ["test needs.in"]
    """,
    )
    got = set(versions("pypi_latest"))
    assert got > {"dependency", "from-extra", "from-group", "from-file"}
    assert not got & {"unwanted", "app"}
    lock("pypi_latest", ACCELCI_EXTRAS="alll").expect(2, "Did you mean 'all'")
    lock("pypi_latest", ACCELCI_DEPENDENCY_GROUPS="tests").expect(2, "Did you mean 'test'")
    lock("pypi_latest", ACCELCI_REQUIREMENTS="gone.in").expect(2, "gone.in")


@pytest.mark.slow
def test_jax_itself_comes_from_the_checkout(scratch, stable, nightly):
    stable.folder.joinpath((tools := real.wheel("setuptools", "3.10")).name).symlink_to(tools)
    stable.facts[tools.name] = {"upload-time": "2025-01-01T00:00:00Z"}
    scratch.write("jax/__init__.py", "")
    scratch.write(
        "setup.py",
        """
        from setuptools import setup
        setup(name="jax", version="0.9.2.dev1", packages=["jax"], install_requires=["jaxlib>=0.8"],
              extras_require={"tpu": ["libtpu==0.0.26.*"]})
    """,
    )
    version = toy_jax.add_nightly(nightly, 0)
    for flavor, jaxlib, libtpu in (
        ("pypi_latest", "0.9.0", "0.0.26"),
        ("nightly", version, f"0.0.32.dev{stamp(0)}+nightly"),
    ):
        install(scratch, f"tpu_tests-{flavor}").expect(0)
        got = installed(scratch, f"tpu_tests-{flavor}")
        assert (got["jax"], got["jaxlib"], got["libtpu"]) == ("0.9.2.dev1", jaxlib, libtpu)
    scratch.accelci("lock", "--flavor", "nightly" + OLDEST).expect(0, "libtpu 0.0.26 was")


def test_a_new_venv_downloads_nothing_twice(scratch, stable):
    install(scratch, "cpu_tests-pypi_latest").expect(0)
    shutil.rmtree(scratch.root / ".nox")
    stable.requests.clear()
    install(scratch, "cpu_tests-pypi_latest").expect(0)
    assert "jaxlib" in installed(scratch, "cpu_tests-pypi_latest")
    assert not [path for path in stable.requests if path.endswith(".whl")]


def test_nightly_downloads_trust_what_uv_trusts(scratch, nightly, lock, tmp_path):
    need("openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048", "-subj", "/CN=test"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(request, check=True, capture_output=True)
    nightly.use_tls(certificate, key)
    toy_jax.add_nightly(nightly, 0)
    scratch.env["ACCELCI_NIGHTLY_INDEX"] = f"https://{nightly.host}/simple/"
    lock("nightly", "--accelerator", "cpu").expect(3, "CERTIFICATE_VERIFY_FAILED")
    lock("nightly", "--accelerator", "cpu", SSL_CERT_FILE=str(certificate)).expect(0)
