"""End the processes that a dead worker has left behind, and that would hold up its replacement."""

import contextlib
import os
import signal
import stat
from collections.abc import Callable, Sequence
from pathlib import Path


def kill_forks(pipe: int) -> None:
    """Kill a dead worker's forks, which hold its chip and keep xdist from seeing its pipe close."""

    def writes_to_pipe(link: Path) -> bool:
        is_pipe = link.readlink().name == f"pipe:[{pipe}]"
        return is_pipe and bool(link.lstat().st_mode & stat.S_IWUSR)

    _kill_owners(writes_to_pipe)


def kill_holders(nodes: Sequence[str]) -> None:
    """Kill this run's orphans that have the device nodes open, such as a crashed test's server."""
    _kill_owners(lambda link: str(link.readlink()) in nodes and _is_our_orphan(int(link.parts[2])))


def _kill_owners(is_in_the_way: Callable[[Path], bool]) -> None:
    for link in _open_files():
        with contextlib.suppress(OSError):
            if is_in_the_way(link):
                os.kill(int(link.parts[2]), signal.SIGKILL)


def _open_files() -> list[Path]:
    links: list[Path] = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            links += (folder / "fd").iterdir()
    return links


def _is_our_orphan(pid: int) -> bool:
    # The process that started pytest adopts the orphans of this run, and of no other.
    while pid not in (0, os.getpid(), os.getppid()):
        pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid == os.getppid()
