"""The fixtures of tests/unit and tests/e2e."""

import functools
import shutil
from pathlib import Path

import hypothesis
import pytest

from support import binaries, pythons, real, toy_jax
from support.github import GitHubApi
from support.index import Index
from support.mirror import RefusingMirror
from support.scratch import Scratch
from support.sshd import Servers

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Only `nox -s libtpu_tests` runs the tests that install libtpu, whatever -m says."""
    if not real.MAY_INSTALL_LIBTPU:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("libtpu")])
        items[:] = [item for item in items if not item.get_closest_marker("libtpu")]


@pytest.fixture(scope="session")
def shared_answers(tmp_path_factory, worker_id):
    """A cache of libtpu's answers that all tests of a run share, as a user's runs do."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "answers"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def scratch(tmp_path, shared_answers, request):
    (tmp_path / "cache/results").mkdir(parents=True)
    (tmp_path / "cache/results/compile-check").symlink_to(shared_answers)
    # The space in the name exposes missing quotes.
    project = Scratch(tmp_path / "my project", tmp_path / "cache")
    if not request.node.get_closest_marker("libtpu"):
        project.env["ACCELCI_LIBTPU"] = "false"  # A fixture with an index on loopback lifts this.
    return project


@pytest.fixture
def one_tpu_worker(scratch):
    """Use one worker, since in a new venv each spends seconds on compiling JAX's bytecode."""
    scratch.env["ACCELCI_TPU_WORKERS"] = "1"


@pytest.fixture
def shop(tmp_path):
    return binaries.Workshop(tmp_path)


@pytest.fixture
def serve(tmp_path):
    indexes = []

    def start(name):
        indexes.append(Index(tmp_path / name))
        return indexes[-1]

    yield start
    for index in indexes:
        index.close()


@pytest.fixture
def github():
    api = GitHubApi()
    yield api
    api.close()


@pytest.fixture
def stable(scratch, serve):
    real.need_x86_linux()
    index = serve("stable")
    toy_jax.add_releases(index)
    scratch.env |= {"UV_DEFAULT_INDEX": index.url, "UV_CACHE_DIR": str(index.folder / "uv")}
    del scratch.env["ACCELCI_LIBTPU"]
    return index


@pytest.fixture
def refusing_mirror(scratch, tmp_path):
    mirror = RefusingMirror()
    # uv keeps wheels under their index's address, which no later run would have again.
    scratch.env |= {"UV_DEFAULT_INDEX": mirror.url, "UV_CACHE_DIR": str(tmp_path / "uv")}
    del scratch.env["ACCELCI_LIBTPU"]
    yield mirror
    mirror.close()
    shutil.rmtree(tmp_path / "uv", ignore_errors=True)


@pytest.fixture
def nightly(scratch, serve, stable):
    index = serve("nightly")
    scratch.env |= {"ACCELCI_NIGHTLY_INDEX": index.url, "ACCELCI_LIBTPU_LINKS": index.links}
    return index


@pytest.fixture
def servers(scratch):
    """Two real sshd. The scratch project gets a home folder without any ssh settings."""
    with Servers(2) as running:
        scratch.env["HOME"] = str(running.folder)
        scratch.env.setdefault("XDG_CACHE_HOME", str(real.CACHE.parent))
        scratch.env.setdefault("XDG_CONFIG_HOME", str(Path.home() / ".config"))
        yield running


_python_with = functools.cache(pythons.make)


@pytest.fixture
def venv(request):
    jax, has_libtpu = request.param
    return pythons.Venv(_python_with(jax, has_libtpu), has_libtpu)


@pytest.fixture
def jax_python():
    return _python_with("0.10.2", False)


@pytest.fixture
def newest_jax_python():
    return _python_with("newest", False)


@pytest.fixture
def libtpu_python():
    return _python_with("0.10.2", True)


@pytest.fixture
def newest_libtpu_python():
    return _python_with("newest", True)
