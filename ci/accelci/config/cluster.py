"""The `clusters` tables."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from accelci.accelerators import ACCELERATORS
from accelci.config.cluster_providers import CLUSTER_PROVIDERS, ProviderTraits
from accelci.config.types import (
    AcceleratorName,
    Command,
    Count,
    Endpoint,
    Env,
    Limit,
    Name,
    Variable,
)
from accelci.config.values import Check, OneOf, between, key_name, matching
from accelci.errors import either

Port = Annotated[int, between(1, 65535, "a port number")]
ExitCode = Annotated[int, between(1, 255, "an exit code from 1 to 255")]
Title = Annotated[str, matching(r"\w[^\x00-\x1f\x7f]{0,79}", "a name of up to 80 characters")]
User = Annotated[str, matching(r"\w[\w.$-]*", "an account's name")]
# Open MPI splits the paths that it is given at spaces and colons.
Folder = Annotated[str, matching(r"(~/)?[\w./][\w./+-]*", "a path without spaces")]
Inside = Annotated[
    str,
    Check(
        lambda text: text[:1] not in "/~" and ".." not in text.split("/"),
        "a path or glob inside the project",
    ),
]

_PLACEMENT = re.compile(r"(^| )--?(np?|H|host|hostfile|rank-by|map-by[ =]node)([ =:]|$)")


@dataclass(frozen=True)
class Step:
    name: Title
    run: Command
    on: Literal["head", "all", "mpi", "jax"] = "head"
    env: Env = field(default_factory=dict)
    timeout: Limit = 1800
    continue_on_error: bool = False
    warn_exit_codes: tuple[ExitCode, ...] = ()
    enabled: bool = True
    container: Name | None = None
    processes_per_node: Count = 1
    mpi_args: tuple[str, ...] = ()

    @property
    def is_one_job(self) -> bool:
        """Tell whether the step's processes wait for each other."""
        return self.on in ("mpi", "jax")

    @property
    def slug(self) -> str:
        return re.sub(r"[^\w.+-]+", "-", self.name)

    def __post_init__(self) -> None:
        if self.processes_per_node > 1 and not self.is_one_job:
            raise ValueError('processes-per-node is for on = "mpi" and on = "jax".')
        if self.mpi_args and self.on != "mpi":
            raise ValueError('mpi-args is for on = "mpi".')
        if _PLACEMENT.search(" ".join(self.mpi_args)):
            raise ValueError("accelci places the ranks. Use processes-per-node, not mpi-args.")


@dataclass(frozen=True)
class Cluster:
    provider: Annotated[str, OneOf(tuple(CLUSTER_PROVIDERS))]
    nodes: Count | None = None
    steps: tuple[Step, ...] = ()

    hosts: tuple[str, ...] = ()
    hostfile: str | None = None
    subscription: Name | None = None
    resource_group: Annotated[str, matching(r"[\w.()-]+", "a resource group's name")] | None = None
    scale_set: Name | None = None
    endpoint: Endpoint | None = None

    # How to log in.
    user: User | None = None
    port: Port | None = None
    key: str | None = None
    known_hosts: str | None = None
    ssh_config: str | None = None

    # What the hosts get, and what comes back.
    build: tuple[Command, ...] = ()
    deploy: tuple[Inside, ...] = ()
    collect: tuple[Inside, ...] = ()
    flavor: Name | None = None
    accelerator: AcceleratorName | None = None
    tpu: str | None = None
    remote_python: str | None = None
    env: Env = field(default_factory=dict)
    pass_env: tuple[Variable, ...] = ()
    remote_dir: Folder | None = None
    container_dir: Folder | None = None
    container_exec: Command = ("docker", "exec")
    coordinator_port: Port | None = None

    up_timeout: Limit = 900
    connect_timeout: Limit = 300
    transfer_timeout: Limit = 900
    down_timeout: Limit = 900
    heartbeat_timeout: Limit = 60
    max_lifetime: Limit = 3 * 3600

    @property
    def traits(self) -> ProviderTraits:
        return CLUSTER_PROVIDERS[self.provider]

    def __post_init__(self) -> None:
        for provider, traits in CLUSTER_PROVIDERS.items():
            for key in traits.keys:
                if getattr(self, key) and key not in self.traits.keys:
                    raise ValueError(f'{key_name(key)} is for provider = "{provider}".')
        if not all(getattr(self, key) for key in self.traits.required_keys):
            required = " and ".join(map(key_name, self.traits.required_keys))
            raise ValueError(f"{self.provider} needs {required}.")
        if any("**" in pattern for pattern in self.collect):
            raise ValueError("collect has no `**`. Name a folder to get all that is below it.")
        if self.hosts and self.hostfile:
            raise ValueError("give hosts or hostfile, not both.")
        slugs = [step.slug.lower() for step in self.steps]
        if twice := [step.name for step in self.steps if slugs.count(step.slug.lower()) > 1]:
            raise ValueError(f"two steps are named like {twice[0]!r}. Rename one.")
        if self.tpu and not (self.accelerator and ACCELERATORS[self.accelerator].has_types):
            raise ValueError('`tpu` is for accelerator = "tpu".')
        uses_jax = self.flavor or any(step.on == "jax" for step in self.steps)
        if uses_jax and self.traits.is_remote and not self.accelerator:
            raise ValueError(f"say what JAX runs on: accelerator = {either(ACCELERATORS)}.")
