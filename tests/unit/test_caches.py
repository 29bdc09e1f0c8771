"""Pruning deletes only what accelci wrote."""

import os

from accelci.flavors.wheelhouse import Wheelhouse
from accelci.testrun import caches


def test_pruning_leaves_the_users_files(tmp_path):
    ours = [
        f"xla/{'a' * 16}/jit_f-{'b' * 64}",
        f"compile-check/{'c' * 64}",
        f"wheels/{'d' * 64}/a.whl",
    ]
    theirs = [
        "weights.npz",
        "xla/notes.txt",
        "timings/2026.json",
        "wheels/mine/a.whl",
        "wheels/b.whl",
    ]
    for path in (tmp_path / name for name in ours + theirs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("data")
        os.utime(path, (0, 0))
        os.utime(path.parent, (0, 0))
    caches.prune(tmp_path, max_bytes=0)
    Wheelhouse(tmp_path)._prune()
    assert [name for name in ours + theirs if (tmp_path / name).exists()] == theirs
