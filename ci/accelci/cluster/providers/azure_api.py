"""Drive one Azure scale set through the SDKs, with deadlines and plain errors.

Signals are deferred until Azure has answered a request to tag or to start. An abandoned request
could arrive after the teardown, and leave a lease or running machines behind.
"""

import contextlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from azure.core import MatchConditions, exceptions
from azure.core.credentials import AccessToken
from azure.core.pipeline.policies import RetryPolicy, SansIOHTTPPolicy
from azure.core.polling import LROPoller
from azure.identity import DefaultAzureCredential
from azure.mgmt.compute import ComputeManagementClient, models
from azure.mgmt.network import NetworkManagementClient

from accelci import log, signals
from accelci.cluster.providers.azure_login import TOKEN_VARIABLE
from accelci.config.cluster import Cluster
from accelci.errors import AccelciError, Unavailable, UsageError

MAX_RETRY_AFTER_SECONDS = 30
AZ_SECONDS = 60  # The SDK would give `az` ten, which a busy runner exceeds.
_NO_POWER_STATE = "in no known state"
_NEEDS_ROLE = "The identity needs the role Virtual Machine Contributor."
_REFUSALS = {
    "AuthorizationFailed": _NEEDS_ROLE,
    "LinkedAuthorizationFailed": _NEEDS_ROLE,
    "RequestDisallowedByPolicy": "An Azure Policy forbids that, whatever the identity's roles. "
    "Ask the policy's owner to exempt the scale set, or accelci's tags.",
}


class Denied(Unavailable):
    """Azure refused the credentials, so asking again would not help."""


class NoToken(Unavailable):
    """Signing in failed. The SDK does not say whether the cause is temporary."""


@dataclass(frozen=True)
class Instance:
    id: str  # Azure starts an instance by this id.
    resource: str
    computer_name: str
    power: str
    interface: str | None

    @property
    def has_power_state(self) -> bool:
        # An instance that failed to provision has none, even after it is deallocated.
        return self.power != _NO_POWER_STATE


class _StaticToken:
    def get_token(self, *_scopes: str, **_options: Any) -> AccessToken:
        return AccessToken(os.environ[TOKEN_VARIABLE].strip(), int(time.time()) + 3600)


class _BoundedRetryPolicy(RetryPolicy[Any, Any]):
    def get_retry_after(self, response: Any) -> float | None:
        seconds = super().get_retry_after(response)
        return None if seconds is None else min(seconds, MAX_RETRY_AFTER_SECONDS)


class ScaleSet:
    def __init__(self, cluster: Cluster) -> None:
        assert cluster.resource_group is not None
        assert cluster.scale_set is not None
        self._group, self.name = cluster.resource_group, cluster.scale_set
        subscription = cluster.subscription or os.environ.get("AZURE_SUBSCRIPTION_ID")
        if not subscription:
            raise UsageError(f"{self.name}: set `subscription` or AZURE_SUBSCRIPTION_ID.")
        # nox shows every library's log, and the SDK logs each request.
        logging.getLogger("azure").setLevel(logging.ERROR)
        options: dict[str, Any] = {"connection_timeout": 10, "read_timeout": 30}
        options |= {"polling_interval": 5, "retry_policy": _BoundedRetryPolicy(retry_total=4)}
        has_token = bool(os.environ.get(TOKEN_VARIABLE))
        if cluster.endpoint and cluster.endpoint.startswith("http:"):
            options["authentication_policy"] = SansIOHTTPPolicy()  # Send no credential over http.
        elif cluster.endpoint:
            options["credential_scopes"] = [f"{cluster.endpoint.rstrip('/')}/.default"]
        credential: Any = (
            _StaticToken() if has_token else DefaultAzureCredential(process_timeout=AZ_SECONDS)
        )
        self._compute = ComputeManagementClient(
            credential, subscription, cluster.endpoint, **options
        )
        self._network = NetworkManagementClient(
            credential, subscription, cluster.endpoint, **options
        )
        self._sets = self._compute.virtual_machine_scale_sets
        self._flexible_id: str | None = None
        # Requests that Azure has neither accepted nor refused, and may still act on.
        self.unanswered = Counter[Literal["tag", "start"]]()

    @contextlib.contextmanager
    def _trying(self, goal: str) -> Iterator[None]:
        try:
            yield
        except exceptions.AzureError as error:
            raise _explained(f"Cannot {goal} the scale set {self.name}", error) from None

    @contextlib.contextmanager
    def _changing(self, request: Literal["tag", "start"]) -> Iterator[Callable[[Any], None]]:
        """Defer signals, and yield a response hook that counts the SDK's unanswered attempts."""

        def note(answer: Any) -> None:
            status = answer.http_response.status_code
            is_request = answer.http_request.method != "GET"  # The SDK polls with the hook too.
            if is_request and (status == 408 or status >= 500):
                self.unanswered[request] += 1

        with signals.uninterrupted():
            try:
                yield note
            except exceptions.ServiceResponseError:
                self.unanswered[request] += 1
                raise

    def _wait(self, poller: LROPoller[Any], goal: str, seconds: float) -> None:
        with log.progress(lambda: f"Azure is working to {goal} {self.name}"):
            poller.wait(max(seconds, 0.1))
        if not poller.done():  # `result` would return None, as it does for a success.
            raise Unavailable(f"Azure did not {goal} {self.name} within {seconds:.0f} s.")
        poller.result()

    def tags(self) -> tuple[dict[str, str], str | None]:
        """Return the scale set's tags, and its ETag."""
        with self._trying("read"):
            found = self._sets.get(self._group, self.name)
        is_flexible = found.properties and found.properties.orchestration_mode == "Flexible"
        self._flexible_id = found.id if is_flexible else None
        return dict(found.tags or {}), found.etag

    def set_tags(self, tags: Mapping[str, str], etag: str | None, seconds: float) -> bool:
        """Write the tags. Return False if the scale set has changed since `etag` was read."""
        change = models.VirtualMachineScaleSetUpdate(tags=dict(tags))
        condition = MatchConditions.IfNotModified if etag else None
        with self._trying("tag"):
            try:
                with self._changing("tag") as hook:
                    poller = self._sets.begin_update(
                        self._group,
                        self.name,
                        change,
                        etag=etag,
                        match_condition=condition,
                        raw_response_hook=hook,
                    )
            except exceptions.HttpResponseError as error:
                if error.status_code == 412:
                    return False
                raise
            self._wait(poller, "tag", seconds)
        return True

    def instances(self) -> list[Instance]:
        """List the instances. Call `tags` first, since it finds the scale set's mode."""
        machines: Any
        if self._flexible_id:
            wanted = f"'virtualMachineScaleSet/id' eq '{self._flexible_id}'"
            machines = self._compute.virtual_machines.list(
                self._group, filter=wanted, expand="instanceView"
            )
        else:
            machines = self._compute.virtual_machine_scale_set_vms.list(
                self._group, self.name, expand="instanceView"
            )
        with self._trying("list"):
            found = [_instance(machine.as_dict()) for machine in machines]
        return sorted(found, key=lambda instance: (len(instance.id), instance.id))

    def addresses(self, instances: Sequence[Instance]) -> dict[str, str]:
        """Return each instance's primary private address, by its id."""
        api: Any = self._network.network_interfaces
        with self._trying("find the addresses of"):
            if self._flexible_id:
                paths = [i.interface.split("/") for i in instances if i.interface]
                cards = [api.get(path[4], path[-1]) for path in paths]
            else:
                cards = api.list_virtual_machine_scale_set_network_interfaces(
                    self._group, self.name
                )
            details = [card.as_dict().get("properties", {}) for card in cards]
        by_machine = {}
        for card in sorted(details, key=lambda card: bool(card.get("primary"))):
            machine = card.get("virtualMachine", {}).get("id", "").lower()
            by_machine[machine] = _primary(card.get("ipConfigurations")).get("properties", {})
        found = {i.id: by_machine.get(i.resource, {}).get("privateIPAddress") for i in instances}
        return {name: address for name, address in found.items() if address}

    def start(self, instances: Sequence[Instance], seconds: float) -> None:
        ids = models.VirtualMachineScaleSetVMInstanceIDs(instance_ids=[i.id for i in instances])
        with self._trying("start"):
            with self._changing("start") as hook:
                poller = self._sets.begin_start(self._group, self.name, ids, raw_response_hook=hook)
            self._wait(poller, "start", seconds)

    def deallocate(self, seconds: float) -> None:
        with self._trying("deallocate"):
            self._wait(self._sets.begin_deallocate(self._group, self.name), "deallocate", seconds)


def _primary(parts: list[dict[str, Any]] | None) -> dict[str, Any]:
    return max(parts or [{}], key=lambda part: bool(part.get("properties", {}).get("primary")))


def _instance(machine: dict[str, Any]) -> Instance:
    facts = machine.get("properties", {})
    codes = [status.get("code", "") for status in facts.get("instanceView", {}).get("statuses", [])]
    powers = [code.partition("/")[2] for code in codes if code.startswith("PowerState/")]
    return Instance(
        machine.get("instanceId") or machine["name"],
        machine["id"].lower(),
        facts.get("osProfile", {}).get("computerName") or machine["name"],
        powers[0] if powers else _NO_POWER_STATE,
        _primary(facts.get("networkProfile", {}).get("networkInterfaces")).get("id"),
    )


def _explained(what: str, error: exceptions.AzureError) -> AccelciError:
    status, detail = getattr(error, "status_code", None), getattr(error, "error", None)
    said = f"{detail.code}: {detail.message}" if detail else str(error.message).partition("\n")[0]
    message = f"{what}: {said.rstrip('.')}."
    if status == 404:
        return UsageError(f"{message} Check subscription, resource-group and scale-set.")
    if isinstance(error, exceptions.ClientAuthenticationError):
        remedy = "Run `az login`, or set the AZURE_* variables of an identity."
        kind = Denied if status else NoToken
        return kind(f"{message} {remedy}")
    if "Allocation" in said or "quota" in said.lower():
        return Unavailable(f"{message} Try later, or ask Azure for quota or capacity.")
    if status == 403:
        return Denied(f"{message} {_REFUSALS.get(detail.code if detail else '', '')}".strip())
    return Unavailable(message)
