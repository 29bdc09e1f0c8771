"""The interface that each cluster provider implements."""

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
    root: Path  # Paths in the cluster's config are relative to this folder.

    @property
    def place(self) -> str:
        return f"clusters.{self.name}"


class ClusterProvider(abc.ABC):
    """A source of machines. Constructing one must be cheap, with no SDK and no network."""

    def __init__(self, named: NamedCluster) -> None:
        self.named = named

    @abc.abstractmethod
    def listed_nodes(self) -> Sequence[Node]:
        """Return the nodes that config lists, or none if a cloud must be asked for them."""

    def nodes(self) -> Sequence[Node]:
        """Return the nodes without starting them."""
        return self.listed_nodes()

    def describe(self) -> str:
        """Say where the steps would run, for a dry run."""
        return ", ".join(node.name for node in self.listed_nodes())

    def borrowed(
        self, run: str, keep: bool = False
    ) -> contextlib.AbstractContextManager[Sequence[Node]]:
        """Keep the nodes running for a block. With `keep`, they stay up if it succeeds."""
        return contextlib.nullcontext(self.nodes())

    @abc.abstractmethod
    def down(self, force: bool) -> None:
        """Clean up after this job or, with `force`, after any job."""

    def reap(self) -> None:
        """Give rented machines back if their lease has expired."""
        raise NotImplementedError("A provider of rented machines must define `reap`.")
