"""Read the settings: defaults, then the project's file, then the environment."""

from accelci.config import values
from accelci.config.cost import Cost
from accelci.config.loading import Project, load, read_pyproject, read_toml
from accelci.config.schema import Flavor, Halt, Settings, halt_moment, uses_libtpu
from accelci.config.values import parse_count, parse_date

__all__ = [
    "Cost",
    "Flavor",
    "Halt",
    "Project",
    "Settings",
    "halt_moment",
    "load",
    "parse_count",
    "parse_date",
    "read_pyproject",
    "read_toml",
    "uses_libtpu",
    "values",
]
