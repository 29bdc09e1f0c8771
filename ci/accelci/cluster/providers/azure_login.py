"""Warn if the Azure sign-in cannot be renewed and may expire before the teardown."""

import base64
import contextlib
import json
import os
import time
from pathlib import Path

from accelci import log

TOKEN_VARIABLE = "AZURE_ACCESS_TOKEN"
_FEDERATED_SECONDS = 3600
# With one of these, the SDK signs in by itself and never asks `az`.
_OWN_IDENTITY = (
    "AZURE_CLIENT_SECRET",
    "AZURE_CLIENT_CERTIFICATE_PATH",
    "AZURE_FEDERATED_TOKEN_FILE",
)


def warn_if_shorter_than(max_lifetime: float) -> None:
    if token := os.environ.get(TOKEN_VARIABLE):
        what, seconds = TOKEN_VARIABLE, _seconds_left(token)
    elif _is_az_federated() and not any(map(os.environ.get, _OWN_IDENTITY)):
        what, seconds = "A federated `az login`", _FEDERATED_SECONDS
    else:
        return
    if seconds is not None and seconds <= max_lifetime:
        log.warning(
            f"{what} lasts about {max(seconds, 0) / 60:.0f} minutes and cannot be renewed, but "
            f"max-lifetime is {max_lifetime / 60:.0f}. A longer run could not give the machines "
            "back. Lower max-lifetime, or sign in again for a last step with `accelci nodes.down`."
        )


def _seconds_left(token: str) -> float | None:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - time.time()
    return None


def _is_az_federated() -> bool:
    # `az login --federated-token` stores the token, which expires within minutes, as its secret.
    folder = Path(os.environ.get("AZURE_CONFIG_DIR") or Path.home() / ".azure")
    with contextlib.suppress(OSError):
        return b'"client_assertion"' in (folder / "service_principal_entries.json").read_bytes()
    return False
