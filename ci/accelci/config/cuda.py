"""The `cuda-build` table."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from accelci.config.types import Command, Dependency, Env, Name
from accelci.config.values import matching, not_empty
from accelci.errors import suggestion

Mode = Literal["static", "dynamic", "shared"]
Toolkit = Literal["pypi", "system"]
Flags = tuple[str, ...]


@dataclass(frozen=True)
class AxisValue:
    env: Env = field(default_factory=dict)
    args: Flags = ()
    cuda: bool = True


@dataclass(frozen=True)
class CudaBuild:
    system: Literal["cmake", "autotools", "commands"]
    check: Annotated[tuple[str, ...], not_empty("at least one file or glob to check")]
    check_exclude: tuple[str, ...] = ()
    allow_symbols: tuple[str, ...] = ()
    strict: bool = False
    source_dir: str = "."
    args: Flags = ()
    env: Env = field(default_factory=dict)
    modes: dict[Mode, Flags] | None = None
    types: dict[Name, Flags] = field(default_factory=lambda: {"release": (), "debug": ()})
    axes: dict[Name, dict[Name, AxisValue]] = field(default_factory=dict)
    exclude: tuple[dict[str, str], ...] = ()
    commands: tuple[Command, ...] = ()
    test: tuple[Command, ...] | None = None
    toolkit: Toolkit = "pypi"
    toolkit_version: Annotated[str, matching(r"\d+(\.\d+)+", 'a version like "13.0.2"')] = "13.0.2"
    dependencies: tuple[Dependency, ...] = ()

    @property
    def mode_flags(self) -> dict[str, Flags]:
        if self.modes is None:
            return {"static": (), "dynamic": (), "shared": ()}
        return {str(mode): flags for mode, flags in self.modes.items()}

    def __post_init__(self) -> None:
        if (self.system == "commands") != bool(self.commands):
            raise ValueError('`commands` and system = "commands" go together.')
        if self.system == "autotools" and self.modes is None:
            raise ValueError("autotools needs `modes`, with each mode's flags for configure.")
        if clash := {"type", "mode"} & self.axes.keys():
            raise ValueError(f"the axis name {clash.pop()!r} is taken. Choose another.")
        choices = {name: list(values) for name, values in self.axes.items()}
        choices |= {"type": list(self.types), "mode": list(self.mode_flags)}
        for axis, values in choices.items():
            if not values:
                raise ValueError(f"there is no cell, since {axis!r} has no value.")
        for exclusion in self.exclude:
            if not exclusion:
                raise ValueError("an empty table in `exclude` would exclude every cell.")
            for axis, value in exclusion.items():
                if axis not in choices:
                    raise ValueError(f"exclude: unknown axis {axis!r}. {suggestion(axis, choices)}")
                if value not in choices[axis]:
                    hint = suggestion(value, choices[axis])
                    raise ValueError(f"exclude: unknown {axis} {value!r}. {hint}")
