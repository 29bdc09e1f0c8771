"""Run the linkage check on a few files."""

from accelci.cudart import check, collect, policy
from accelci.errors import AccelciError

MODES = ("dynamic", "static", "shared")


def report(*paths, mode=None, library_path=(), include=(), exclude=(), **rules):
    selection, root = collect.Filter(include, exclude), paths[0].parent
    return check.check(
        list(map(str, paths)), root, policy.Rules(mode, **rules), selection, library_path
    )


def code(*paths, **options):
    try:
        report(*paths, **options).conclude()
    except AccelciError as error:
        return error.exit_code
    return 0


def verdicts(path):
    """The linkage, and the modes in which the file alone passes."""
    files = [report(path, mode=mode).files[0] for mode in MODES]
    return files[0].linkage, [
        m for m, file in zip(MODES, files, strict=True) if file.verdict == "pass"
    ]
