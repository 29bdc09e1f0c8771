"""List the cells of a CUDA build matrix, and the commands that build and test each."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accelci.config.cuda import AxisValue, CudaBuild
from accelci.config.types import Command
from accelci.errors import UsageError

_CMAKE_RUNTIMES = {"static": "Static", "shared": "Shared", "dynamic": "None"}
_COMPILER_FLAGS = {"release": "-O2", "debug": "-O0 -g"}


@dataclass(frozen=True)
class Cell:
    axes: Mapping[str, str]
    build_type: str
    mode: str | None  # A cell for an SDK without CUDA has no mode.

    @property
    def session(self) -> str:
        return "-".join(
            filter(None, ["cuda_build", *self.axes.values(), self.build_type, self.mode])
        )

    @property
    def label(self) -> str:
        mode = f"cudart-{self.mode}" if self.mode else None
        return "/".join(filter(None, [*self.axes.values(), self.build_type, mode]))

    def values(self, build: CudaBuild) -> list[AxisValue]:
        return [build.axes[axis][value] for axis, value in self.axes.items()]


@dataclass(frozen=True)
class Recipe:
    env: Mapping[str, str]
    bootstrap: tuple[Command, ...]  # Run in the source folder, the others in the build folder.
    build: tuple[Command, ...]
    test: tuple[Command, ...]


def cells(build: CudaBuild) -> Iterator[Cell]:
    for *chosen, build_type in itertools.product(*build.axes.values(), build.types):
        axes = dict(zip(build.axes, chosen, strict=True))
        has_cuda = all(build.axes[axis][value].cuda for axis, value in axes.items())
        modes = build.mode_flags if has_cuda else [None]
        for mode in modes:
            coordinates = {**axes, "type": build_type, "mode": mode}.items()
            if not any(exclusion.items() <= coordinates for exclusion in build.exclude):
                yield Cell(axes, build_type, mode)


def recipe(
    build: CudaBuild,
    cell: Cell,
    source: Path,
    folder: Path,
    toolkit: Path | None,
    jobs: int,
    inherited: Mapping[str, str],
) -> Recipe:
    words = {
        "source": str(source),
        "build": str(folder),
        "cuda": str(toolkit or ""),
        "type": cell.build_type,
        "mode": cell.mode or "",
        "jobs": str(jobs),
    }

    def filled(text: str) -> str:
        return re.sub(r"(?<!\$)\{(\w+)\}", lambda match: words.get(match[1], match[0]), text)

    values = cell.values(build)
    flags = [*build.args, *build.types[cell.build_type], *build.mode_flags.get(cell.mode or "", ())]
    flags += [flag for value in values for flag in value.args]

    if flags and build.commands and not any("{args}" in argv for argv in build.commands):
        raise UsageError(
            f'cuda-build: put the word "{{args}}" in a command, to pass on {flags[0]}.'
        )

    def command(template: Command) -> Command:
        argv: list[str] = []
        for word in template:
            argv += flags if word == "{args}" else [word]
        return tuple(map(filled, argv))

    env = {"BUILD_TYPE": cell.build_type, "CUDART_MODE": cell.mode or ""}
    if build.system == "autotools":
        type_flags = _COMPILER_FLAGS.get(cell.build_type, "")
        for name in ("CFLAGS", "CXXFLAGS"):
            env[name] = f"{type_flags} {inherited.get(name, '')}".strip()
    for layer in (build.env, *(value.env for value in values)):
        env |= {name: filled(text) for name, text in layer.items()}
    bootstrap, steps, test = _templates(build, cell, source)
    if build.test is not None:
        test = build.test
    return Recipe(env, bootstrap, tuple(map(command, steps)), tuple(map(command, test)))


def _templates(
    build: CudaBuild, cell: Cell, source: Path
) -> tuple[tuple[Command, ...], Sequence[Command], Sequence[Command]]:
    if build.system == "commands":
        return (), build.commands, ()
    marks = ["CMakeLists.txt"] if build.system == "cmake" else ["configure", "configure.ac"]
    if not any((source / mark).exists() for mark in marks):
        raise UsageError(f"cuda-build: {source} has no {marks[-1]}. Check source-dir and system.")
    if build.system == "cmake":
        configure = ["cmake", "-S", "{source}", "-B", "{build}"]
        configure.append(f"-DCMAKE_BUILD_TYPE={cell.build_type.capitalize()}")
        if cell.mode:
            configure.append(f"-DCMAKE_CUDA_RUNTIME_LIBRARY={_CMAKE_RUNTIMES[cell.mode]}")
            configure.append("-DCUDAToolkit_ROOT={cuda}")
        steps = [(*configure, "{args}"), ("cmake", "--build", "{build}", "--parallel", "{jobs}")]
        return (), steps, [("ctest", "--output-on-failure")]
    generate = ("sh", "./autogen.sh") if (source / "autogen.sh").exists() else ("autoreconf", "-fi")
    bootstrap = () if (source / "configure").exists() else (generate,)
    steps = [("{source}/configure", "{args}"), ("make", "-j{jobs}")]
    return bootstrap, steps, [("make", "-j{jobs}", "check")]
