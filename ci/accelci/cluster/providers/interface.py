"""This module says what the rest of accelci may ask of a cluster's provider."""

import abc
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.cluster.nodes import Node
from accelci.config.cluster import Cluster


@dataclass(frozen=True)
class NamedCluster:
    name: str
    cluster: Cluster
    root: Path  # The table's paths are relative to this folder.

    @property
    def place(self) -> str:
        return f"clusters.{self.name}"


class ClusterProvider(abc.ABC):
    """Making a provider must cost nothing, and need neither an SDK nor the network."""

    def __init__(self, named: NamedCluster) -> None:
        self.named = named

    @abc.abstractmethod
    def listed_nodes(self) -> Sequence[Node]:
        """Return the nodes that config itself gives, which is none if a cloud must be asked."""

    def nodes(self) -> Sequence[Node]:
        """Return the nodes without starting them."""
        return self.listed_nodes()

    def describe(self) -> str:
        """Say where the steps would run, for a dry run."""
        return ", ".join(node.name for node in self.listed_nodes())

    def borrowed(
        self, run: str, keep: bool = False
    ) -> contextlib.AbstractContextManager[Sequence[Node]]:
        """Have the nodes running within a block. With `keep`, they stay up if it succeeds."""
        return contextlib.nullcontext(self.nodes())

    @abc.abstractmethod
    def down(self, force: bool) -> None:
        """Clear away what this job has left or, with `force`, what any job has."""

    def reap(self) -> None:
        """Give rented machines back if their lease has expired."""
        raise NotImplementedError("A provider of rented machines must define `reap`.")
