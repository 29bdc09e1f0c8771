"""The tasks. Invoke, config and jobs are imported on use, which keeps start-up short."""

from typing import TYPE_CHECKING

from accelci.tasks import cudart, investigate, nodes, pool, project, test, workflow

if TYPE_CHECKING:
    from invoke import Collection

    namespace: Collection

__all__ = ["namespace"]

COMMANDS = {
    command.name: command
    for command in (
        *test.COMMANDS,
        project.lock,
        project.doctor,
        cudart.check,
        *investigate.COMMANDS,
        *workflow.COMMANDS,
        *nodes.COMMANDS,
        *pool.COMMANDS,
    )
}


def __getattr__(name: str) -> object:
    if name != "namespace":
        raise AttributeError(name)
    from accelci.tasks import for_invoke

    globals()[name] = for_invoke.collection(COMMANDS.values())
    return globals()[name]
