"""Record who is using a cluster's rented machines, and until when."""

import contextlib
import datetime
import getpass
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field

from accelci import ci_providers

UP = "up"  # `nodes.up` puts this in the lease in place of a run's token.
# In place of a run's token: the machines are free, but an unanswered request may still start them.
LATE_START = "late-start"
TAGS = ("accelci-owner", "accelci-run", "accelci-expires")
# Azure's .NET tools rewrite a time like this and drop its zone, which we take to be UTC.
_AS_REWRITTEN = "%m/%d/%Y %H:%M:%S %z"


def owner(env: Mapping[str, str] = os.environ) -> str:
    """Return a name that is the same in every step of one CI job, so `nodes.down` needs no file."""
    if (text := ci_providers.job_identity(env)) is None:
        try:
            text = f"{getpass.getuser()}@{socket.gethostname()}"
        except (KeyError, OSError):  # A container's user may have no name.
            text = f"{os.getuid()}@{socket.gethostname()}"
    return re.sub(r"[^\w:@.-]", "_", text, flags=re.ASCII)[:256]


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.timezone.utc)


@dataclass(frozen=True)
class Lease:
    owner: str
    run: str
    expires: str = field(compare=False)  # Other tools may rewrite it.

    @classmethod
    def new(cls, run: str, seconds: float) -> "Lease":
        end = _now() + datetime.timedelta(seconds=seconds)
        # Azure's .NET tools rewrite a time that has a `T` in it.
        return cls(owner(), run, end.isoformat(" ", timespec="seconds"))

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "Lease | None":
        lowered = {name.lower(): value for name, value in tags.items()}
        values = [lowered.get(tag, "") for tag in TAGS]
        return cls(*values) if any(values) else None

    @property
    def tags(self) -> dict[str, str]:
        return dict(zip(TAGS, (self.owner, self.run, self.expires), strict=True))

    @property
    def end(self) -> datetime.datetime | None:
        with contextlib.suppress(ValueError):
            end = datetime.datetime.fromisoformat(self.expires.replace("Z", "+00:00"))
            return end if end.tzinfo else None
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(f"{self.expires} Z", _AS_REWRITTEN)
        return None

    @property
    def is_expired(self) -> bool:
        # An unreadable time is no reason to stop someone's machines.
        return self.end is not None and self.end <= _now()

    @property
    def is_void(self) -> bool:
        """Tell whether anyone may take the machines over, or deallocate them."""
        return self.is_expired or self.run == LATE_START

    def __str__(self) -> str:
        return f"{self.owner or 'an unknown owner'} until {self.expires or 'further notice'}"
