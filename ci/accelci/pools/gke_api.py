"""Drive a GKE cluster's node pools through the SDK, with a deadline and plain errors."""

import json
import os
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import requests
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import container_v1
from google.oauth2.credentials import Credentials

from accelci import log
from accelci.config.gke import Gke
from accelci.errors import AccelciError, Unavailable, UsageError

T = TypeVar("T")
Pool = dict[str, Any]  # A node pool in the API's JSON.

TOKEN_VARIABLE = "CLOUDSDK_AUTH_ACCESS_TOKEN"
REQUEST_SECONDS, MAX_PAUSE_SECONDS, MAX_FAILURES = 30, 10, 6
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
# GKE's messages when a cluster is already running other operations.
_BUSY = re.compile(r"incompatible operation|too many operations|currently \w+ing|please wait", re.I)
_SHORTAGE = re.compile(r"stockout|enough resources|insufficient", re.I)
_NO_CAPACITY = (
    "The zone has no free TPUs of this type. Try later, another --zone, or --reservation."
)
# A word in the error picks the remedy, since a failed operation wraps Compute Engine's errors.
_REMEDIES = {
    "quota project": "Run `gcloud auth application-default set-quota-project PROJECT`.",
    "quota": "Ask for more TPU quota in this region, or try --spot, which has its own.",
    "stockout": _NO_CAPACITY,
    "enough resources": _NO_CAPACITY,
    "has not been used": "Run `gcloud services enable container.googleapis.com`.",
    "permission": "The account needs roles/container.clusterAdmin, and "
    "roles/iam.serviceAccountUser on the nodes' service account.",
}


class AlreadyExists(Unavailable):
    pass


class ClusterBusy(Unavailable):
    """GKE is busy with other operations, so the request can be retried."""


class OperationFailed(Unavailable):
    """GKE accepted the request, and may have carried out part of it."""


def with_remedy(message: str, fallback: str = "") -> str:
    remedy = next((text for word, text in _REMEDIES.items() if word in message.lower()), fallback)
    return f"{message.rstrip('.')}. {remedy}".strip()


def _explained(goal: str, error: Any) -> AccelciError:
    # The SDK prefixes the message with the request's URL.
    message = f"Cannot {goal}: {error.message.partition(': ')[2] or error.message}"
    if _BUSY.search(message) or (error.code == 429 and not _SHORTAGE.search(message)):
        return ClusterBusy(f"{message.rstrip('.')}.")
    if error.code == 409:
        return AlreadyExists(message)
    if error.code == 404:
        return UsageError(with_remedy(message, "Check --project, --location and --cluster."))
    if error.code == 400 and not any(word in message.lower() for word in _REMEDIES):
        return UsageError(with_remedy(message))
    fallback = {401: _LOG_IN, 403: _REMEDIES["permission"]}.get(error.code, "")
    return Unavailable(with_remedy(message, fallback))


class Pools:
    def __init__(self, place: Gke) -> None:
        self._location = f"projects/{place.project}/locations/{place.location}"
        self._cluster = f"{self._location}/clusters/{place.cluster}"
        self._seconds, self._deadline = place.timeout, time.monotonic() + place.timeout
        self._pause = 0.1
        credentials: Any = None
        if place.endpoint and place.endpoint.startswith("http:"):
            credentials = AnonymousCredentials()  # type: ignore[no-untyped-call]
        elif token := os.environ.get(TOKEN_VARIABLE, "").strip():
            credentials = Credentials(token)  # type: ignore[no-untyped-call]
        options = {"api_endpoint": place.endpoint.rstrip("/")} if place.endpoint else None
        try:
            self._client = container_v1.ClusterManagerClient(
                credentials=credentials, transport="rest", client_options=options
            )
        except GoogleAuthError as error:
            raise Unavailable(f"There are no Google credentials: {error} {_LOG_IN}") from None

    def pause(self, waiting_for: str, is_accepted: bool = True) -> None:
        """Wait, longer each time, and raise an error once the deadline has come."""
        if (left := self._deadline - time.monotonic()) <= 0:
            state = "GKE goes on by itself" if is_accepted else "GKE has not taken the request"
            raise Unavailable(
                f"Gave up after {self._seconds:g} s: {waiting_for}. {state}; "
                "see `accelci pool.list`, or repeat this command with a longer --timeout."
            )
        time.sleep(min(self._pause, left))
        self._pause = min(self._pause * 1.5, MAX_PAUSE_SECONDS)

    def _call(self, goal: str, method: Callable[..., T], request: object) -> T:
        failures, told = 0, ""
        while True:
            try:
                seconds = min(max(self._deadline - time.monotonic(), 1), REQUEST_SECONDS)
                return method(request=request, retry=None, timeout=seconds)
            except GoogleAuthError as error:
                raise Unavailable(f"Cannot {goal}: {error} {_LOG_IN}") from None
            except requests.RequestException as error:
                problem = f"Cannot {goal}: GKE does not answer ({type(error).__name__})."
            except exceptions.GoogleAPICallError as error:
                explained = _explained(goal, error)
                problem = str(explained)
                if isinstance(explained, ClusterBusy):
                    failures = 0
                elif error.code not in (500, 502, 503, 504):
                    raise explained from None
            failures += 1
            if failures == MAX_FAILURES:
                raise Unavailable(problem)
            if problem != told:
                log.warning(f"{problem} Trying again.")
                told = problem
            self.pause(problem.rstrip("."), is_accepted=False)

    def all(self) -> dict[str, Pool]:
        found = self._call(
            "list the pools", self._client.list_node_pools, {"parent": self._cluster}
        )
        text = type(found).to_json(found, use_integers_for_enums=False)
        return {pool["name"]: pool for pool in json.loads(text).get("nodePools", [])}

    def create(self, pool: Mapping[str, Any]) -> None:
        body = json.dumps({"parent": self._cluster, "nodePool": pool})
        request, goal = container_v1.CreateNodePoolRequest.from_json(body), f"create {pool['name']}"
        operation = self._call(goal, self._client.create_node_pool, request)
        try:
            self._finish(goal, operation)
        except AccelciError as error:
            raise OperationFailed(str(error)) from None

    def delete(self, name: str) -> None:
        request, goal = {"name": f"{self._cluster}/nodePools/{name}"}, f"delete {name}"
        self._finish(goal, self._call(goal, self._client.delete_node_pool, request))

    def _finish(self, goal: str, operation: container_v1.Operation) -> None:
        request, shown = {"name": f"{self._location}/operations/{operation.name}"}, ""
        with log.progress(lambda: f"GKE is working to {goal}"):
            while operation.status != container_v1.Operation.Status.DONE:
                metrics = (f"{m.name} {m.int_value}" for m in operation.progress.metrics)
                state = ", ".join(filter(None, [operation.status.name, operation.detail, *metrics]))
                if state != shown:
                    log.info(f"  {state}")
                    shown = state
                self.pause(f"the operation to {goal}, {operation.name}, is not done")
                operation = self._call(
                    f"follow {operation.name}", self._client.get_operation, request
                )
        # The SDK does not raise for an operation that is done and has failed.
        if operation.error.code or operation.error.message or operation.status_message:
            said = operation.error.message or operation.status_message or operation.error.code
            raise Unavailable(with_remedy(f"Cannot {goal}: {said}"))
