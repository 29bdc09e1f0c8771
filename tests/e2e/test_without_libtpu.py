"""A run never gets less than was asked for. Real uv and nox use a loopback index here."""

import pytest

from accelci.flavors import lockfile
from support import sysfs, toy_jax

SESSION = "tpu_tests-pypi_latest"
CI = {"CI": "true", "ACCELCI_SIMULATE": "v5e-8"}
WAYS_TO_LACK_IT = {
    "403": lambda index: index.refusals.update(libtpu=403),
    "404": lambda index: index.remove("libtpu-*"),
    "only older ones": lambda index: index.remove("libtpu-0.0.3*"),
    "listed and withheld": lambda index: index.refusals.update({"files/libtpu": 403}),
}


@pytest.fixture
def refusing(stable):
    stable.refusals["libtpu"] = 403
    return stable


def run(scratch, *args, session=SESSION, nox=(), **env):
    """Return a session's result and its record, which shows how far it got with the toy pytest."""
    return scratch.session(session, *args, nox=nox, **env), scratch.record(session)


def install(scratch, *args, session=SESSION, **env):
    return scratch.session(session, *args, nox=["--install-only"], **env)


def installed(scratch, session=SESSION):
    lock = lockfile.read(scratch.root / ".nox" / session / "accelci-lock.txt")
    return {name: str(version) for name, version in lock.versions.items()}


def asked_for(index, name):
    return [path for path in index.requests if name in path]


@pytest.mark.parametrize("lack", WAYS_TO_LACK_IT.values(), ids=WAYS_TO_LACK_IT)
def test_it_goes_on_with_the_same_jax_but_not_under_ci_and_not_for_a_lock(scratch, stable, lack):
    lack(stable)
    result, record = run(scratch)
    assert "(lowering level)\n  No libtpu, as the index " in result.stdout
    assert record["simulation"]["level"] == "lowering"
    assert (record["packages"]["jax"], "libtpu" in record["packages"]) == ("0.9.0", False)
    result, record = run(scratch, **CI)
    assert (record["exit_code"], "--no-libtpu" in record["error"]) == (3, True), result.text
    scratch.accelci("lock").expect(3, "There is no libtpu")
    assert not asked_for(stable, "jax-0.8")


def test_the_banner_comes_first_and_names_the_level(scratch, stable):
    assert run(scratch)[0].stdout.splitlines()[0].endswith("(compiler level)")
    stable.refusals["libtpu"] = 403
    banner, why = run(scratch)[0].stdout.splitlines()[:2]
    assert banner.endswith("(lowering level)")
    assert why.endswith("To get it, set ACCELCI_INDEX to a source that has it.")


def test_the_flag_and_the_setting_never_ask_for_it(scratch, stable, nightly):
    toy_jax.add_nightly(nightly, 1)
    scratch.configure("dependencies = ['jax[tpu]', 'libtpu']")
    install(scratch, "--no-libtpu", **CI).expect(0, "--no-libtpu is given")
    assert (installed(scratch)["jax"], "libtpu" in installed(scratch)) == ("0.9.0", False)
    install(scratch, session="tpu_tests-nightly", ACCELCI_LIBTPU="false", **CI).expect(0)
    scratch.accelci("lock", "--no-libtpu").expect(0)
    install(scratch, "--locked", "--no-libtpu", **CI).expect(0)
    assert not asked_for(stable, "libtpu") + asked_for(nightly, "links")


def test_a_lock_with_libtpu_and_one_without(scratch, stable):
    scratch.accelci("lock").expect(0)
    scratch.accelci("lock", "--no-libtpu", "--output=plain.txt").expect(0)
    install(scratch, "--lock=plain.txt").expect(0, "No libtpu, as the lock has none")
    install(scratch, "--lock=plain.txt", **CI).expect(1, "--no-libtpu", "exit code 3")
    assert "the kept venv has none" in run(scratch, nox=["-R"], **CI)[1]["error"]
    stable.refusals["libtpu"] = 403
    install(scratch, "--locked").expect(0, "the index refuses or lacks libtpu 0.0.30")
    assert "libtpu" not in installed(scratch)


@pytest.mark.parametrize("args", [[], ["--no-libtpu"]], ids=["refused", "left out"])
def test_what_needs_it_ends_at_once(scratch, refusing, args):
    def needs_it(who, session=SESSION, **env):
        result, record = run(scratch, *args, session=session, **env)
        assert record["exit_code"] == 3, result.text
        assert record["error"].startswith(f"{who} needs libtpu, but ")

    needs_it("require-compile-check", ACCELCI_REQUIRE_COMPILE_CHECK="true")
    flavor = "pypi_latest+oldest_supported_libtpu"
    needs_it(f"The flavor {flavor}", f"tpu_tests-{flavor}")
    sysfs.add_tpu(scratch.root / "sysroot", "v5e", 1)
    needs_it("A real TPU", ACCELCI_LIBTPU="false")
    assert not asked_for(refusing, "jax")


@pytest.mark.parametrize("trouble", ["500", "stall", "login"])
def test_an_index_in_trouble_is_an_error_and_no_answer(scratch, stable, trouble):
    stable.refusals = {"libtpu": 500} if trouble == "500" else {}
    stable.stalls = "libtpu" if trouble == "stall" else None
    stable.login = "user:secret" if trouble == "login" else None
    result, record = run(scratch, ACCELCI_INDEX_TIMEOUT="1", UV_HTTP_RETRIES="0")
    assert (record["exit_code"], record["lock"]) == (3, None), result.text
    assert "Check the index" in record["error"]


@pytest.mark.parametrize(("status", "goes_on"), [(403, True), (404, True), (503, False)])
def test_a_nightly_without_its_libtpu(scratch, nightly, status, goes_on):
    version = toy_jax.add_nightly(nightly, 1)
    nightly.refusals["links"] = status
    result = install(scratch, session="tpu_tests-nightly")
    if goes_on:
        result.expect(0, f"answers {status}", "set ACCELCI_LIBTPU_LINKS")
        assert installed(scratch, "tpu_tests-nightly")["jax"] == version
    else:
        result.expect(1, "Cannot read libtpu-links", "exit code 3")


def test_a_platform_without_wheels_is_no_accident(scratch, stable, monkeypatch, capsys):
    from accelci import config
    from accelci.accelerators import TPU
    from accelci.flavors.interpreter import Interpreter
    from accelci.jobs.libtpu_choice import LibtpuChoice
    from accelci.jobs.venv import VenvRequest

    for name, value in (scratch.env | CI).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Interpreter, "platform", "darwin-arm64")
    choice = LibtpuChoice(config.load(scratch.root), TPU, is_simulated=True, asked=None)
    choice.check_availability(VenvRequest("pypi_latest"), scratch.python)
    assert choice.absence.cause == "it has no wheels for darwin-arm64"
    assert not stable.requests


def test_the_projects_own_pin_of_libtpu_may_still_hold_jax_back(scratch, stable):
    stable.add("serving", "1", ["libtpu==0.0.20"], uploaded="2025-07-01")
    for dependency in ("libtpu==0.0.20", "serving"):
        scratch.configure(f"dependencies = ['{dependency}']")
        install(scratch).expect(0, "hold jax back at 0.8.0")
        assert installed(scratch)["libtpu"] == "0.0.20"


def test_no_resolution_goes_back_through_years_of_jax(scratch, stable):
    for version, day in (("0.4.20", "2023-11-02"), ("0.2.15", "2021-06-24")):
        stable.add("jax", version, uploaded=day)
        stable.add("jaxlib", version, uploaded=day)
    scratch.env["UV_NO_CACHE"] = "1"  # Two wheels are replaced below.
    stable.remove("jax_cuda13_plugin-*")
    scratch.accelci("lock", "--accelerator=cuda").expect(2, "jax-cuda13-plugin")
    for version in ("0.8.0", "0.9.0"):
        stable.add("jax", version, ["withheld"], "2025-12-01")
    scratch.accelci("lock", "--accelerator=cpu").expect(2, "withheld", "no JAX before 0.4.35")
    assert not asked_for(stable, "jax-0.4") + asked_for(stable, "jax-0.2")
    scratch.configure("dependencies = ['jax<0.4.35']")
    scratch.accelci("lock", "--accelerator=cpu").expect(0, "back at 0.4.20")


def test_repro_keeps_the_records_level_or_says_that_it_cannot(scratch, stable):
    def repeat(*args):
        run(scratch, *args)
        stable.refusals = {} if args else {"libtpu": 403}
        stable.requests.clear()
        text = scratch.accelci("repro", f"test-artifacts/{SESSION}", "--all").text
        assert scratch.record("repro")["simulation"]["level"] == "lowering", text
        return text

    assert "The recorded run was" not in repeat("--no-libtpu")
    assert not asked_for(stable, "libtpu")
    assert "was at the compiler level, and this one is at the lowering level" in repeat()


def test_bisect_settles_its_level_before_the_first_trial(scratch, refusing):
    def bisect(package, good, bad, **env):
        return scratch.accelci(
            "bisect", f"--package={package}", "--good", good, "--bad", bad, **env
        )

    bisect("jax", "0.8.0", "0.9.0", **CI).expect(3, "--no-libtpu")
    bisect("libtpu", "0.0.20", "0.0.30", ACCELCI_LIBTPU="false").expect(3, "libtpu needs libtpu")
    assert not asked_for(refusing, "jax")
    refusing.requests.clear()
    assert "(lowering level)" in bisect("jax", "0.8.0", "0.9.0").text
    assert len(asked_for(refusing, "libtpu")) == 1
