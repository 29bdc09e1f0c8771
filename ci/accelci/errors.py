"""accelci's errors. Each class carries the exit code that users' scripts rely on."""

import contextlib
import errno
import signal
from collections.abc import Iterable, Iterator

_ELSEWHERE = "ACCELCI_ARTIFACTS, ACCELCI_CACHE_DIR and TMPDIR move what accelci writes"
_REMEDIES = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), f"Free some space; {_ELSEWHERE}"),
    **dict.fromkeys((errno.EROFS, errno.EACCES, errno.ENOTDIR), f"Check that path; {_ELSEWHERE}"),
}


class AccelciError(Exception):
    """An error that is shown without a traceback, so its message names the cause and the fix."""

    exit_code = 1
    is_in_summary = False  # The run's summary has said it, so it is not printed again.


class CheckFailed(AccelciError):
    """Tests, a step or a check ran and failed."""


class AllowedFailure(CheckFailed):
    """Tests failed under a flavor that has `allow-failure`."""


class UsageError(AccelciError):
    """The usage, the configuration or an input is bad."""

    exit_code = 2


class Unavailable(AccelciError):
    """The environment cannot do or judge what was asked."""

    exit_code = 3


class LibtpuMissing(Unavailable):
    """A package source is reachable, but refuses or lacks the wanted libtpu."""

    def __init__(self, cause: str, variable: str = "ACCELCI_INDEX") -> None:
        self.cause, self.remedy = cause, f"set {variable} to a source that has it"
        super().__init__(f"There is no libtpu, as {cause}. To get it, {self.remedy}.")


class Interrupted(KeyboardInterrupt):
    """A signal ended the run. Not an Exception, so that nox starts no further session."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


@contextlib.contextmanager
def needing_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Unavailable(
            f"This needs accelci's `{name}` extra ({error}). Install accelci[{name}] from where "
            "you got accelci; for nox, add the extra in the script block of noxfile.py."
        ) from None


def exit_code_of(error: BaseException) -> int:
    if isinstance(error, AccelciError | Interrupted):
        return error.exit_code
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    return Unavailable.exit_code


def describe(error: BaseException) -> str:
    """Return an error's message. A disk or permission error also gets its path and a remedy."""
    if not isinstance(error, AccelciError | OSError | KeyboardInterrupt):
        return (
            f"Internal error: {type(error).__name__}: {error}\n"
            "This is a bug in accelci. Please report it with the traceback from ACCELCI_DEBUG=1."
        )
    if not isinstance(error, OSError) or error.errno not in _REMEDIES:
        return str(error)
    place = error.filename or "the artifacts, the cache or TMPDIR"
    return f"{error.strerror}: {place}. {_REMEDIES[error.errno]}."


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Return the sentence that follows "unknown X": the nearest choice, or all of them."""
    import difflib

    names = list(choices)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "None is configured."


def either(names: Iterable[str], quote: str = '"') -> str:
    """List the choices as a sentence does: "a", "b" or "c"."""
    *others, last = (f"{quote}{name}{quote}" for name in names)
    return f"{', '.join(others)} or {last}" if others else last
