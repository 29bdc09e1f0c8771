"""The Invoke tasks. Jobs are imported on use, which keeps `--help` quick."""

from invoke import Collection

from accelci.tasks import cudart, project, test

__all__ = ["namespace"]

namespace = Collection(project.lock, project.doctor, test.collection, cudart.collection)
