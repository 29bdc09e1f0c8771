"""Run the tests of a commit and of the working tree, with one lock, to compare them."""

import contextlib
import dataclasses
import glob
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from accelci import config, git, log, process
from accelci.accelerators import TPU
from accelci.errors import CheckFailed, UsageError
from accelci.flavors import interpreter, lockfile
from accelci.jobs import recording, test, venv
from accelci.testrun import caches
from accelci.testrun.options import RunOptions


@dataclass(frozen=True)
class SinceRequest:
    ref: str
    python: str | None
    versions: venv.VenvRequest
    options: RunOptions


def run_both(
    project: config.Project, request: SinceRequest
) -> tuple[Path, Path, CheckFailed | None]:
    """Return the folders of the base's and the head's record, and how the head's tests failed."""
    if (checkout := git.top(project.root)) is None:
        raise UsageError(f"--since needs a git checkout, and {project.root} is in none.")
    if (commit := git.commit_named(checkout, request.ref)) is None:
        raise UsageError(
            f"--since: git knows no commit {request.ref!r}. Fetch it, or check its name."
        )
    records = project.cache_dir / "cost" / caches.digest(str(project.root))
    base_python = interpreter.find(request.python or project.settings.python)
    with contextlib.ExitStack() as stack:
        stack.enter_context(process.output_on_stderr())
        stack.enter_context(recording.exclusive(records))
        python = stack.enter_context(venv.scratch(project, "cost", base_python))
        # Both run in copies, since builds and tests write beside the sources.
        copies = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="accelci-"))).resolve()
        _copy_working_tree(checkout, commit, copies / "head")
        git.copy_commit(checkout, commit, copies / "base")
        _share_submodules(copies / "head", copies / "base")
        within = project.root.relative_to(checkout)
        head = _for_copy(project, copies / "head" / within, records)
        head_failure = _run("head", head, python, request, request.versions)
        lock = lockfile.read(_folder(head, "head") / "lock.txt")
        base = _for_older_code(head, copies / "base" / within, request.ref)
        same = venv.VenvRequest(request.versions.flavor, lock, "The head's lock")
        _run("base", base, python, request, same)
    return _folder(base, "base"), _folder(head, "head"), head_failure


def _folder(project: config.Project, name: str) -> Path:
    return recording.artifacts_folder(project, name, project.settings.suite)


def _copy_working_tree(checkout: Path, fallback: str, target: Path) -> None:
    git.copy_commit(checkout, git.commit_named(checkout, "HEAD") or fallback, target)
    for path in git.unignored_files(target):  # Some of them may have been deleted since.
        if not path.is_dir() or path.is_symlink():
            path.unlink()
    for path in git.unignored_files(checkout):
        if path.is_symlink() or path.is_file():
            copy = target / path.relative_to(checkout)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy, follow_symlinks=False)


def _share_submodules(head: Path, base: Path) -> None:
    """Copy the head's submodules into the base, where a new checkout has only empty folders."""
    for folder in git.unignored_files(base):
        if not folder.is_symlink() and folder.is_dir():
            if (own := head / folder.relative_to(base)).is_dir():
                shutil.copytree(own, folder, symlinks=True, dirs_exist_ok=True)


def _for_copy(project: config.Project, root: Path, records: Path) -> config.Project:
    settings = project.for_investigation().settings
    flavors = {  # A folder of wheels is usually ignored, and so is not in the copy.
        name: dataclasses.replace(f, wheels=f.wheels and str(project.root / f.wheels))
        for name, f in settings.flavors.items()
    }
    settings = dataclasses.replace(
        settings,
        flavors=flavors,
        artifacts=str(records),
        cache_dir=str(project.cache_dir),
        simulate=settings.simulate or settings.tpu or settings.default_simulation,
        tpu=None,
        compile_check=True,
        cost=dataclasses.replace(settings.cost, keep=True),
    )
    return dataclasses.replace(project, root=root, settings=settings)


def _for_older_code(head: config.Project, root: Path, ref: str) -> config.Project:
    """Adapt the head's config to the base, which may lack the paths and extras that it names."""
    settings = head.settings
    if not (cwd := root / settings.working_directory).is_dir():
        raise UsageError(f"--since: the project did not exist at {ref}.")
    paths = tuple(p for p in settings.test_paths if glob.glob(p, root_dir=cwd, recursive=True))  # noqa: PTH207

    def of_head(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(str(head.root / name) for name in names)

    settings = dataclasses.replace(
        settings,
        test_paths=paths or settings.test_paths,
        requirements=of_head(settings.requirements),
        flavors={
            name: dataclasses.replace(flavor, requirements=of_head(flavor.requirements))
            for name, flavor in settings.flavors.items()
        },
        # The head's lock already has these dependencies.
        extras=(),
        accelerator_extras={},
        dependency_groups=(),
        uv_lock=False,
    )
    return dataclasses.replace(head, root=root, settings=settings)


def _run(
    name: str,
    project: config.Project,
    python: Path,
    request: SinceRequest,
    versions: venv.VenvRequest,
) -> CheckFailed | None:
    """Run one side's tests. A failure is returned, since it still leaves figures to show."""
    log.info(f"The {name} is {request.ref if name == 'base' else 'the working tree'}.")
    try:
        job = test.TestJob(project, name, TPU, python, request.options, versions, is_strict=True)
        test.test(job)
    except CheckFailed as error:
        return CheckFailed(f"In the {name}: {error}")
    return None
