"""Query and copy git repositories. Without a repository, a query for a commit returns None."""

import datetime
import os
import re
import shutil
import tempfile
from pathlib import Path

from accelci import ci_providers, process
from accelci.errors import Unavailable

_OF_A_REPOSITORY = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


def _ask(folder: Path, *args: str) -> str | None:
    if not shutil.which("git"):
        return None
    env = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}  # `status` would rewrite the index.
    output = process.capture(["git", *args], cwd=folder, env=env)
    return None if output.code else output.stdout.strip()


def top(folder: Path) -> Path | None:
    # We do not ask git, which refuses a checkout that another user owns, as in a CI container.
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)


def state(folder: Path) -> tuple[str | None, bool | None]:
    """Return the commit, and whether the working tree differs from it."""
    status = _ask(folder, "status", "--porcelain=v2", "--branch")
    if status is None:
        return ci_providers.commit(), None
    lines = status.splitlines()
    commit = lines[0].removeprefix("# branch.oid ")
    return commit if commit.isalnum() else None, any(line[0] != "#" for line in lines)


def day_of_head(folder: Path) -> datetime.date | None:
    day = _ask(folder, "log", "-1", "--no-show-signature", "--format=%cs")
    return datetime.date.fromisoformat(day) if day else None


def base_of_pull_request(folder: Path) -> str | None:
    """Return the commit that a pull request is tested against."""
    # CI tests a merge whose first parent is the base. Even a shallow clone's header names it.
    header = (_ask(folder, "cat-file", "commit", "HEAD") or "").partition("\n\n")[0]
    parents: list[str] = re.findall(r"^parent (\w+)$", header, re.M)
    provider = ci_providers.current()
    named = provider.base_commit(os.environ) if provider and len(parents) < 2 else None
    return named or next(iter(parents), None)


def unignored_files(folder: Path) -> list[Path]:
    """List the files that git does not ignore, in submodules too.

    This also works without a repository.
    """
    if not shutil.which("git"):
        raise Unavailable("There is no git here to tell which files are ignored. Install it.")
    with tempfile.TemporaryDirectory(prefix="accelci-") as empty:
        if checkout := top(folder):
            options = ["-c", f"safe.directory={checkout}"]
        else:
            process.capture(["git", "init", "--quiet", "--bare", empty])
            options = [f"--git-dir={empty}", "--work-tree=."]
        listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        output = process.capture(["git", *options, *listing], cwd=folder)
    if output.code:
        raise Unavailable(f"git cannot list the files of {folder}: {output.stderr.strip()}")
    found = []
    for path in (folder / name for name in output.stdout.split("\0") if name):
        is_repository = not path.is_symlink() and (path / ".git").exists()
        found += unignored_files(path) if is_repository else [path]
    return found


def main_branch(folder: Path) -> str:
    remote = _ask(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    local = _ask(
        folder, "for-each-ref", "--format=%(refname:short)", "refs/heads/main", "refs/heads/master"
    )
    return (remote or "").removeprefix("origin/") or (local or "main").split()[0]


def commit_named(folder: Path, ref: str) -> str | None:
    return _ask(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")


def copy_commit(checkout: Path, commit: str, target: Path) -> None:
    """Check out a commit in a new clone that shares the objects. `checkout` is not changed."""
    # In a git hook, these variables would point the commands at the user's own index.
    env = {name: value for name, value in os.environ.items() if name not in _OF_A_REPOSITORY}
    commands: list[process.Argv] = [
        ["git", "clone", "--quiet", "--shared", "--no-checkout", "--", checkout, target],
        ["git", "-C", target, "checkout", "--quiet", "--detach", commit],
    ]
    for argv in commands:
        if (output := process.capture(argv, env=env)).code:
            raise Unavailable(f"git cannot copy {checkout}: {output.stderr.strip()}")
