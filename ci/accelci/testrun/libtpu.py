"""The reasons why a run has no libtpu, worded for its output and its record."""

from typing import NamedTuple


class Absence(NamedTuple):
    cause: str  # Follows "No libtpu, as".
    remedy: str  # Follows "To get it,".
    is_accident: bool = False  # Neither the user's choice nor a limit of the platform.

    def __str__(self) -> str:
        return (
            f"No libtpu, as {self.cause}. It would add Mosaic's and XLA's verdicts. "
            f"To get it, {self.remedy}."
        )


BY_FLAG = Absence("--no-libtpu is given", "leave that out")
NOT_INSTALLED = Absence("this Python lacks it", 'install "jax[tpu]" on x86-64 Linux')


def unusable(reason: str) -> Absence:
    return Absence(f"it cannot be used: {reason.rstrip('.')}", "fix that error")
