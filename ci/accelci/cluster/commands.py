"""Tell whether a step's command is Python or pytest, and where that program's arguments begin."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

# A wrapper passes its environment on, so the pytest behind it can load our plugin.
_WRAPPER = re.compile(
    r"(env|timeout|nice|stdbuf|taskset|numactl|(uv|poetry|pdm|pixi) run"
    r"|(python\S* -m )?coverage run) "
)
_DROPS_PYTHONPATH = re.compile(r"-[A-Za-z]*[IE][A-Za-z]*|-i|--ignore-environment|PYTHONPATH(=.*)?")
# After one of these, pytest runs in another environment, or is only a package's name.
_NOT_OUR_PYTEST = re.compile(r"sudo|docker|podman|ssh|install")
_PYTEST = ("pytest", "py.test")


def split_python(run: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """Split a Python command into the interpreter with its flags, and the program's argv."""
    name = PurePosixPath(run[0]).name
    if name in _PYTEST:
        return [run[0].removesuffix(name) + "python3"], ["-m", "pytest", *run[1:]]
    if not re.fullmatch(r"python[\d.]*t?", name):
        return None
    interpreter, words = [run[0]], list(run[1:])
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if joined := re.fullmatch(r"-([bBdEiIOPqsSuvx]*)([mc])(.*)", word, re.S):
            flags, option, value = joined.groups()
            if flags:
                interpreter.append(f"-{flags}")
            if value:
                words.insert(0, value)
            return (interpreter, [f"-{option}", *words]) if words else None
        interpreter.append(word)
        if word in ("-X", "-W") and words:
            interpreter.append(words.pop(0))
    return (interpreter, words) if words else None


def is_plain_pytest(run: Sequence[str]) -> bool:
    command = split_python(run)
    return command is not None and command[1][:2] == ["-m", "pytest"]


def pytest_args(run: Sequence[str], has_runner: bool = False) -> list[str] | None:
    """Return pytest's arguments, or None unless the command runs a pytest that can load our plugin.

    `has_runner` means that `rank.py` wraps the command, so a plain pytest needs no PYTHONPATH.
    """
    if is_plain_pytest(run) and (command := split_python(run)):
        is_isolated = any(map(_DROPS_PYTHONPATH.fullmatch, command[0][1:]))
        return None if is_isolated and not has_runner else command[1][2:]
    if _WRAPPER.match(" ".join([PurePosixPath(run[0]).name, *run[1:]])):
        for index, word in enumerate(run):
            if _DROPS_PYTHONPATH.fullmatch(word) or _NOT_OUR_PYTEST.fullmatch(word):
                break
            if PurePosixPath(word).name in _PYTEST and run[index - 1] != "--with":
                return list(run[index + 1 :])
    return None


def mentions_pytest(run: Sequence[str]) -> bool:
    text = " ".join(run)
    return bool(re.search(r"(?<![\w.-])pytest(?![\w./-])", text)) and " install " not in text
