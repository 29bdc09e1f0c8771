"""The enums that plans, events and records share, and the rule for tools' folders."""

import enum
import re

_TOOL_FOLDER = re.compile(
    r"(^|/)(\.(git|hg|nox|tox|venv|hypothesis|\w*cache)|__pycache__|(site|dist)-packages"
    r"|[^/]*\.egg-info)/"
)


def is_in_tool_folder(relative_path: str) -> bool:
    """Tell whether a path within the project is in a tool's folder, such as a cache or a venv."""
    return bool(_TOOL_FOLDER.search(relative_path))


class StrEnum(str, enum.Enum):
    """An enum whose members print as their values, like `enum.StrEnum` of Python 3.11."""

    def __str__(self) -> str:
        return str(self.value)


class PhaseName(StrEnum):
    SINGLE = "single"
    MULTI = "multi"


class Outcome(StrEnum):
    """How a test ended."""

    UNFINISHED = "unfinished"
    PASSED = "passed"
    XPASSED = "xpassed"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    COMPILED_ONLY = "compiled only"  # libtpu accepts its programs, but the CPU left some out.
    LOWERED_ONLY = "lowered only"  # The same without libtpu, where JAX's lowering is the judge.
    ERROR = "error"
    FAILED = "failed"
    # No single report gives these three. accelci finds them in its account of the run.
    UNCHANGED = "unchanged"  # Left out: it has passed on this hardware with the same fingerprint.
    FLAKY = "flaky"
    NOT_RUN = "not run"

    @property
    def is_bad(self) -> bool:
        return self in (Outcome.FAILED, Outcome.ERROR)

    @property
    def had_stand_ins(self) -> bool:
        """Tell whether the test went on with stand-in values, which void its assertions."""
        return self in (Outcome.COMPILED_ONLY, Outcome.LOWERED_ONLY)


class ProgramStatus(StrEnum):
    """The compile check's result for one program."""

    NOT_CHECKED = "not checked"
    LOWERED = "lowered"
    COMPILED = "compiled"
    REJECTED = "rejected"


class LevelName(StrEnum):
    """How far the simulation takes each program."""

    LOWERING = "lowering"  # Needs jaxlib alone.
    COMPILER = "compiler"  # Needs libtpu too.

    @property
    def accepted_status(self) -> ProgramStatus:
        return ProgramStatus.COMPILED if self is LevelName.COMPILER else ProgramStatus.LOWERED

    @property
    def stand_in_outcome(self) -> Outcome:
        return Outcome.COMPILED_ONLY if self is LevelName.COMPILER else Outcome.LOWERED_ONLY


class Feature(StrEnum):
    """A part of the simulation that can be off while the others work."""

    COMPILE_CHECK = "compile check"
    IDENTITY = "identity"
    PRECISION = "precision"
    INTERPRETER = "interpreter"
    LIBTPU = "libtpu"  # Without it, the other parts work at the lowering level.
