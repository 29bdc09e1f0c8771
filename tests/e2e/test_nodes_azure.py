"""The real Azure SDKs against a stand-in, whose instances are real sshd."""

import os
import signal
import threading
import time

import pytest

from accelci import config
from accelci.cluster.providers import azure_api
from accelci.jobs import nodes
from support.azure import SCALE_SET, Azure, error
from support.scratch import wait_for

PAST, FUTURE = "2001-01-01T00:00:00+00:00", "2999-01-01T00:00:00Z"
STEP = "steps = [{ name = 's', on = 'all', run = ['work'] }]\n"


@pytest.fixture
def azure(scratch, servers):
    cloud = Azure(servers.addresses)
    scratch.env["AZURE_ACCESS_TOKEN"] = "static"
    scratch.configure(cloud.table(servers.login) + STEP)
    servers.install("work", 'echo works; touch "$NODE_RESULTS/evidence"')
    yield cloud
    cloud.close()


def test_a_run_through_paging_and_throttling(scratch, servers, azure):
    azure.addresses["85"], azure.power["85"] = "127.0.1.99", "deallocated"
    scratch.configure(f"{azure.table(servers.login)}nodes = 2\n{STEP}")
    for request in ("PATCH", "/start", "/virtualMachines", "/deallocate"):
        azure.on(request, error(429, "TooManyRequests", **{"Retry-After": "0.01"}))
    seen = {}
    evidence = scratch.artifact("nodes-c", "hosts/gpu00000a/evidence")
    azure.on("/deallocate", lambda: seen.update(azure.power, **azure.tags, got=evidence.exists()))
    result = scratch.session("nodes-c").expect(0, "[gpu000003] works", "[gpu00000a] works")
    assert "VenvRequest URL" not in result.text
    assert [seen[key] for key in ("3", "10", "85")] == ["running", "running", "deallocated"]
    assert seen["got"]
    assert seen["team"] == "ml"
    assert seen["accelci-expires"] > "2026"
    azure.assert_given_back()
    servers.assert_clean()


@pytest.mark.slow
def test_a_scale_set_in_use_is_left_alone(scratch, azure):
    # Another run takes the lease between our read and our write.
    azure.on("PATCH", lambda: azure.lease("github:7", FUTURE))
    scratch.accelci("nodes.run").expect(3, "in use by github:7 until 2999")
    scratch.accelci("nodes.down").expect(0, "left alone")
    scratch.accelci("nodes.reap").expect(0, "left alone")
    assert azure.count("POST") == 0
    scratch.accelci("nodes.down", "--force").expect(0, "deallocated")
    azure.assert_given_back()


@pytest.mark.slow
def test_races_with_another_owner(scratch, azure):
    def taken_by_another_up():
        azure.lease("github:7", FUTURE)
        azure.tags["accelci-run"] = "up"
        return error(409, "Conflict")

    azure.on("PATCH", taken_by_another_up)
    scratch.accelci("nodes.up").expect(3, "left alone")
    azure.tags = {"team": "ml"}
    azure.on("/virtualMachines", lambda: azure.lease("github:7", FUTURE))
    scratch.accelci("nodes.down").expect(0, "left alone")
    assert azure.count("POST") == 0


@pytest.mark.slow
def test_a_lost_runner(scratch, servers, azure):
    servers.install("work", f'touch "{scratch.root}/reached"; sleep 600')
    run = scratch.start("accelci", "nodes.run", BUILD_BUILDID="9")
    wait_for((scratch.root / "reached").exists)
    run.kill()
    run.wait()
    servers.assert_clean()
    assert azure.power["3"] == "running"
    servers.key.unlink()
    for _ in range(2):
        scratch.accelci("nodes.down", BUILD_BUILDID="9", ACCELCI_ARTIFACTS="none").expect(0)
    assert azure.count("/deallocate") == 1
    azure.assert_given_back()

    azure.power["3"] = "running"  # Started by hand, so there is no lease to expire.
    scratch.accelci("nodes.reap").expect(0, "left alone")
    azure.lease("github:7", PAST)
    scratch.accelci("nodes.reap").expect(0, "deallocated")
    azure.assert_given_back()


@pytest.mark.slow
def test_up_files_and_run_on_a_flexible_scale_set(scratch, azure):
    azure.is_flexible = True
    scratch.accelci("nodes.up").expect(0, "gpu00000a  127.0.1.2")
    assert set(azure.power.values()) == {"running"}
    scratch.accelci("nodes.files", "--hosts-file=hosts").expect(0)
    assert (scratch.root / "hosts").read_text() == "127.0.1.1 gpu000003\n127.0.1.2 gpu00000a\n"
    scratch.accelci("nodes.run", GITHUB_RUN_ID="1").expect(3, "in use")
    scratch.accelci("nodes.run").expect(0)
    azure.assert_given_back()


@pytest.mark.slow
def test_a_halt_comes_before_the_teardown(scratch, servers, azure):
    servers.install("work", "exit 1")
    run = scratch.start("accelci", "nodes.run", ACCELCI_HALT="on-failure")
    wait_for(lambda: "is halted" in (scratch.root / "output.txt").read_text())
    assert azure.power["3"] == "running"
    assert list(servers.home("127.0.1.1").glob("*/accelci-run-*/tree/accelci.toml"))
    run.terminate()
    assert run.wait() == 1
    azure.assert_given_back()


# What each stage runs on the hosts, or asks of Azure.
PROGRAMS = {
    "connect": ("flock", ""),
    "deploy": ("tar", '[ "$1" = -xf ] || exec /bin/tar "$@"'),
    "step": ("work", ""),
    "collect": ("tar", '[ "$1" != -xf ] || exec /bin/tar "$@"'),
}
REQUESTS = {
    "tag": "PATCH",
    "start": "/start",
    "wait": "/operations/0",
    "addresses": "/networkInterfaces",
    "deallocate": "/deallocate",
}


@pytest.mark.slow
@pytest.mark.parametrize("stage", [*REQUESTS, *PROGRAMS])
def test_a_failure_at_any_stage(scratch, servers, azure, stage):
    if stage in REQUESTS:
        azure.on(REQUESTS[stage], error(404 if stage == "deallocate" else 409, "Odd"))
    else:
        servers.install(PROGRAMS[stage][0], f"{PROGRAMS[stage][1]}\nexit 2")
    scratch.accelci("nodes.run").expect({"step": 1, "deallocate": 0}.get(stage, 3))
    azure.assert_given_back()
    servers.assert_clean()


@pytest.mark.slow
@pytest.mark.parametrize("stage", [*REQUESTS, *PROGRAMS, "untag"])
def test_a_sigterm_at_any_stage(scratch, servers, azure, stage):
    reached, sent = scratch.root / "reached", threading.Event()
    if stage in PROGRAMS:
        wait = 600 if stage == "step" else 2
        servers.install(
            PROGRAMS[stage][0], f'{PROGRAMS[stage][1]}\ntouch "{reached}"; sleep {wait}'
        )
    else:

        def hold():
            if not reached.exists() and (stage != "untag" or azure.count("/deallocate")):
                reached.touch()
                sent.wait()

        azure.on(REQUESTS.get(stage, "PATCH"), hold, times=2)
    run = scratch.start("accelci", "nodes.run")
    wait_for(reached.exists)
    run.send_signal(signal.SIGTERM)
    sent.set()
    assert run.wait() == 143, (scratch.root / "output.txt").read_text()
    assert scratch.record("nodes-c")["status"] == "interrupted"
    azure.assert_given_back()
    servers.assert_clean()


@pytest.mark.slow
@pytest.mark.parametrize("change", ["PATCH", "/start"])
def test_a_change_that_is_on_its_way_at_a_sigterm_does_not_outlive_the_run(scratch, azure, change):
    has_landed = threading.Event()

    def arrive_late():
        run.send_signal(signal.SIGTERM)
        time.sleep(2)  # A teardown that did not wait would be over by now.
        has_landed.set()

    azure.on(change, arrive_late)
    run = scratch.start("accelci", "nodes.run")
    assert run.wait() == 143, (scratch.root / "output.txt").read_text()
    assert has_landed.is_set()
    azure.assert_given_back()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "outcomes", "code", "message"),
    [
        ("start", ["Failed"], 3, "AllocationFailed: No capacity. Try later"),
        ("start", ["Hung"], 3, "did not start set within 1 s"),
        ("deallocate", ["Failed", "Ignored"], 0, "reported success, but gpu000003 is stopped"),
        ("deallocate", ["Hung"], 3, "MAY STILL BE BILLED"),
    ],
)
def test_operations_that_go_wrong(scratch, servers, azure, verb, outcomes, code, message):
    scratch.configure(f"{azure.table(servers.login)}up-timeout = 1\ndown-timeout = 5\n{STEP}")
    azure.outcomes[verb] = list(outcomes)
    scratch.accelci("nodes.run").expect(code, message)
    if "BILLED" in message:
        assert "accelci-expires" in azure.tags
        scratch.accelci("nodes.down").expect(0)
    azure.assert_given_back()


@pytest.mark.slow
def test_refusals_say_what_to_do(scratch, servers, azure):
    azure.on("PATCH", error(403, "AuthorizationFailed"))
    scratch.accelci("nodes.run").expect(3, "Virtual Machine Contributor")
    azure.on("PATCH", error(403, "RequestDisallowedByPolicy"))
    assert "Contributor" not in scratch.accelci("nodes.run").expect(3, "An Azure Policy").text
    scratch.configure(f"{azure.table(servers.login)}nodes = 3\n{STEP}")
    scratch.accelci("nodes.run").expect(2, "has 2 instances")
    scratch.configure(azure.table(servers.login).replace("'set'", "'other'") + STEP)
    scratch.accelci("nodes.run").expect(2, "Check subscription, resource-group and scale-set")
    assert azure.count("POST") == 0


@pytest.mark.slow
def test_a_rewritten_lease_and_an_instance_without_a_state(scratch, azure):
    azure.stateless = {"3"}
    azure.on("/start", lambda: azure.tags.update({"accelci-expires": "08/20/2999 06:59:42"}))
    scratch.accelci("nodes.run").expect(0)
    azure.assert_given_back()


@pytest.mark.slow
def test_a_tag_that_azure_never_answered_cannot_land_after_the_teardown(scratch, azure):
    azure.on("PATCH", error(504, "GatewayTimeout", **{"Retry-After": "0.01"}), times=4)
    scratch.accelci("nodes.run").expect(3, "GatewayTimeout")
    assert azure.answer(f"PATCH {SCALE_SET}", {}, {"tags": {}}, {"If-Match": '"1"'})[0] == 412
    azure.assert_given_back()


@pytest.mark.slow
@pytest.mark.parametrize(("attempts", "code"), [(1, 0), (99, 3)])
def test_nor_does_such_a_start_leave_machines_running(scratch, servers, azure, attempts, code):
    scratch.configure(f"{azure.table(servers.login)}down-timeout = 2\n{STEP}")
    azure.on("/start", error(504, "GatewayTimeout", **{"Retry-After": "0.01"}), times=attempts)
    scratch.accelci("nodes.run").expect(code, "may yet act on it")
    scratch.accelci("nodes.down").expect(0)
    azure.power = dict.fromkeys(azure.power, "running")
    azure.tags["accelci-expires"] = PAST
    scratch.accelci("nodes.reap").expect(0)
    azure.assert_given_back()


@pytest.mark.slow
def test_the_teardown_waits_for_a_start_whose_connection_broke(scratch, azure):
    def land():
        if azure.count("/start") and not azure.count("/deallocate"):
            azure.power = dict.fromkeys(azure.power, "running")

    azure.on("/start", lambda: 1 / 0)  # The server then closes the connection.
    azure.on("/virtualMachines", land, times=99)
    assert "may yet" not in scratch.accelci("nodes.run").expect(3, "after all").text
    azure.assert_given_back()


def test_a_sign_in_that_fails_for_a_while_does_not_end_the_teardown(scratch, azure, monkeypatch):
    """The real credential asks a stand-in for `az`, and no other source of tokens."""
    token = '{"accessToken": "t", "expires_on": 99999999999}'
    az = scratch.write(
        "bin/az", f"#!/bin/sh\nmkdir '{scratch.root}/tried' && exit 1; echo '{token}'"
    )
    az.chmod(0o755)
    monkeypatch.setenv("PATH", f"{az.parent}:{os.defpath}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    monkeypatch.delenv("AZURE_ACCESS_TOKEN", raising=False)

    class SigningIn(azure_api.SansIOHTTPPolicy):  # The SDK's own policy insists on https.
        def on_request(self, request):
            credential.get_token("scope")

    credential = azure_api.DefaultAzureCredential()
    monkeypatch.setattr(azure_api, "SansIOHTTPPolicy", SigningIn)
    azure.lease("github:7", PAST)
    nodes.down(config.load(scratch.root, {}), None, force=False)
    assert (scratch.root / "tried").exists()
    azure.assert_given_back()
