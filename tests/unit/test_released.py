"""What the first release offered and stored must keep working. Its files are in tests/released."""

import dataclasses
import datetime
import json
import os
import re
import shutil

import pytest
import yaml

from accelci import config
from accelci.accelerators import TPU
from accelci.ci_providers import WITH_WORKFLOWS
from accelci.config import values
from accelci.jobs import bisect_state
from accelci.records import storage, timings
from accelci.records.model import Record, RunStatus
from accelci.tasks import namespace
from accelci.testrun.options import RunOptions
from support import toy_jax
from support.scratch import REPO

RELEASED = REPO / "tests/released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())


def assert_contains(now, then, place="the top"):
    """Check that nothing of `then` is lost or changed. `now` may have further keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}.{key} is gone"
            assert_contains(now[key], value, f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_contains(*pair, f"{place}[{index}]")
    else:
        assert now == then, place


@pytest.mark.parametrize("kind", ["tests", "build", "cluster"])
def test_a_record_opens_whole(tmp_path, kind):
    path = RELEASED / "records" / kind / "run.json"
    (record,) = storage.read_all(path)
    storage.write(record, tmp_path)
    assert_contains(json.loads((tmp_path / "run.json").read_text()), json.loads(path.read_text()))


def test_the_report_and_the_timings_of_those_records(scratch):
    result = scratch.accelci("report", RELEASED / "records", "--timings", "timings.json").expect(0)
    assert set((RELEASED / "report.md").read_text().splitlines()) <= set(result.stdout.splitlines())
    stored = json.loads((RELEASED / "timings.json").read_text())
    assert_contains(json.loads((scratch.root / "timings.json").read_text()), stored)
    read = timings.read(RELEASED / "timings.json")
    assert (read.tests, read.modules) == (stored["tests"], stored["modules"])


def test_a_lock_still_fits_its_project_and_installs(scratch, nightly):
    toy_jax.add_nightly(nightly, (toy_jax.TODAY - datetime.date(2026, 12, 1)).days)
    scratch.configure("dependencies = ['six']\nflavors.december.nightly-date = 2026-12-01")
    lock = (RELEASED / "lock.txt").read_text()
    for minor in range(10, 20):  # --locked looks for the file of the session's Python.
        scratch.write(f"requirements/tpu-december-py3.{minor}.txt", lock)
    scratch.session("tpu_tests-december", "--locked", nox=["--install-only"]).expect(0)
    assert list(scratch.root.glob(".nox/*/lib/*/site-packages/jax-0.9.1.dev20261201.dist-info"))


def test_a_bisect_resumes(tmp_path, monkeypatch):
    shutil.copy(RELEASED / "bisect/accelci.toml", tmp_path)
    # The stored key depends on where the project was and on when its files were last changed.
    monkeypatch.setattr(bisect_state, "_sources", lambda _: [("/tmp/project/accelci.toml", 10**18)])
    monkeypatch.setattr(os, "environ", {"JAX_DEBUG_NANS": "1"})
    project = config.load(tmp_path, {}).for_investigation()
    options = RunOptions(workers=1, pytest_args=("-k", "broken"))
    question = bisect_state.Question("jax", "0.8.0", "0.9.0", "pypi_latest", TPU, None, options)
    shutil.copy(RELEASED / "bisect/bisect.json", tmp_path)

    def read(settings):
        changed = dataclasses.replace(project, settings=settings)
        return bisect_state.BisectState(changed, question, tmp_path).read()

    later = dataclasses.make_dataclass(
        "Settings", [("new", int, 1)], bases=(config.Settings,), frozen=True
    )
    outcomes, own = {"0.8.0": True, "0.9.0": False}, vars(project.settings)
    for version in (1, 2):
        assert json.loads((tmp_path / "bisect.json").read_text())["version"] == version
        assert read(project.settings) == read(later(**own)) == outcomes
        assert read(later(**own, new=2)) == read(config.Settings(**own | {"retries": 1})) == {}
        bisect_state.BisectState(project, question, tmp_path).write(outcomes)


@pytest.mark.parametrize("name", ["uv.lock", "requirements-dev.txt", "requirements/test.txt"])
def test_a_bisect_starts_over_when_its_requirements_change(scratch, name):
    scratch.configure("")
    question = bisect_state.Question("jax", "", "", "pypi_latest", TPU, None, RunOptions())
    given = config.load(scratch.root, {}), question, scratch.root / "test-artifacts"
    bisect_state.BisectState(*given).write({"0.8.0": True})
    scratch.write("test-artifacts/lock.txt", "")
    assert bisect_state.BisectState(*given).read()
    scratch.write(name, "")
    assert not bisect_state.BisectState(*given).read()


@pytest.mark.parametrize(
    ("provider", "variable", "path"),
    [
        ("github", "GITHUB_ACTIONS", ".github/workflows/accelci.yml"),
        ("azure", "TF_BUILD", "azure-pipelines.yml"),
    ],
)
def test_a_generated_workflow_finds_all_that_it_uses(scratch, provider, variable, path):
    workflow = (RELEASED / f"workflows/{provider}.yml").read_text()
    scratch.write(path, workflow)
    assert yaml.safe_load(workflow)["jobs"]
    shutil.copy(RELEASED / "workflows/accelci.toml", scratch.root)
    env = {variable: "true", "GITHUB_OUTPUT": str(scratch.root / "outputs")}
    listed = scratch.session("ci_matrix", **env).expect(0)
    if provider == "github":
        output = (scratch.root / "outputs").read_text().partition("matrix=")[2]
    else:
        output = listed.stdout.partition("variable=matrix;isOutput=true;]")[2]
    matrix = json.loads((RELEASED / f"workflows/{provider}-matrix.json").read_text())
    assert_contains(json.loads(output.splitlines()[0]), matrix)

    variables = set(re.findall(r"ACCELCI_\w+", workflow + json.dumps(matrix)))
    env |= dict.fromkeys(variables, "")  # A workflow passes what its job lacks as empty text.
    for flavor in ("pypi_latest", "nightly"):
        job = f"tpu_tests-{flavor}-simulated-v5e-8"
        record = Record(f"tpu_tests-{flavor}", "tpu", flavor, status=RunStatus.PASSED)
        storage.write(record, scratch.root / "test-artifacts" / job)
    assert "is not a setting" not in scratch.session("ci_report", **env).expect(0).text


@pytest.mark.parametrize("provider", WITH_WORKFLOWS)
def test_an_unedited_workflow_is_updated_without_force(scratch, provider):
    path = scratch.write(WITH_WORKFLOWS[provider].workflow_path, "")
    shutil.copy(RELEASED / f"workflows/{provider}.yml", path)
    scratch.session("ci_matrix", **{WITH_WORKFLOWS[provider].marker_variable: "true"}).expect(
        0, "is out of date"
    )
    scratch.accelci("init", "--update").expect(0, "+  # Chips are spent", "Wrote")


def test_every_session_is_still_there(scratch):
    tables = (RELEASED / "bisect/accelci.toml").read_text()
    scratch.configure(tables + "accelerators = ['tpu', 'cuda', 'cpu']")
    names = re.findall(r"^- (\S+)", scratch.run("nox").expect(0).stdout, re.M)
    assert set(INTERFACE["sessions"]) <= set(names)


@pytest.mark.parametrize(
    ("session", "args", "phrase"),
    [
        (
            "tpu_tests-nightly",
            "--simulate v4-8 --workers=1 --shard 1/2 --no-compile-check --no-cache --locked -k a",
            "Compile check: off",
        ),
        ("tpu_tests-nightly", "--as-of 2026-12-01", "SIMULATED"),
        ("tpu_tests-nightly", f"--lock {RELEASED / 'lock.txt'}", "SIMULATED"),
        ("cuda_build-gcc-debug-static", "--toolkit pypi -DOWN=1", "-DOWN=1"),
        ("nodes-pair", "--local --step unit", "as processes on this machine"),
    ],
)
def test_the_sessions_take_their_options(scratch, session, args, phrase):
    shutil.copy(RELEASED / "bisect/accelci.toml", scratch.root)
    scratch.write("CMakeLists.txt", "")
    result = scratch.session(session, *args.split(" ", 1 if "lock " in args else -1), "--dry-run")
    result.expect(0, phrase)
    assert not re.search(r"pytest .*--(simulate|workers|shard|no-c|lock|as-of|dry)", result.text)


def kind_of(argument):
    if argument.positional:
        return "positional"
    kinds = {bool: "switch", list: "repeated"}
    return kinds.get(argument.kind, "optional-value" if argument.optional else "value")


@pytest.mark.parametrize("task", INTERFACE["tasks"])
def test_every_task_keeps_its_options_in_their_order(scratch, task):
    released = INTERFACE["tasks"][task]
    offered = [f"{arg.name} {kind_of(arg)}" for arg in namespace[task].get_arguments()]
    assert offered[: len(released)] == released
    text = scratch.accelci(task, "--help").expect(0).stdout
    for name, kind in map(str.split, released):
        assert kind == "positional" or f"--{name.replace('_', '-')}" in text


@pytest.mark.parametrize("path", INTERFACE["keys"])
def test_every_config_key_is_still_there(path):
    table = config.Settings
    for key in filter(None, path.split(".")):
        table = values.bare(values.field_types(table)[values.field_name(key)])
        while getattr(table, "__args__", None):  # A list or a dict of tables.
            table = next(item for item in table.__args__[::-1] if item is not Ellipsis)
    keys = set(map(values.key_name, values.field_types(table)))
    assert set(INTERFACE["keys"][path].split()) <= keys


def test_every_setting_keeps_its_default(scratch):
    scratch.env = {n: value for n, value in scratch.env.items() if not n.startswith("ACCELCI_")}
    settings = json.loads(scratch.accelci("doctor", "--json").expect(0).stdout)["settings"]
    assert_contains({key: row["value"] for key, row in settings.items()}, INTERFACE["defaults"])
