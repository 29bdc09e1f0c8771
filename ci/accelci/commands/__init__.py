"""Declare each command once, for the `accelci` program, for Invoke and for nox.

A command imports config and its job only when it runs, which keeps `accelci --help` quick.
"""

from typing import Any

from accelci.commands import cost, investigate, nodes, pool, project, test, workflow
from accelci.commands.declaration import Command

COMMANDS: dict[str, Command[Any]] = {
    command.name: command
    for module in (test, project, cost, investigate, workflow, nodes, pool)
    for command in module.COMMANDS
}
