"""Settings: defaults, then the project's file, then the environment."""

from accelci.config.loading import Project, load, read_toml
from accelci.config.schema import Accelerator, Flavor, Settings
from accelci.config.values import parse_count, parse_date

__all__ = [
    "Accelerator",
    "Flavor",
    "Project",
    "Settings",
    "load",
    "parse_count",
    "parse_date",
    "read_toml",
]
