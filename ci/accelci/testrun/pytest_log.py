"""Write pytest's output to a log file, and pick the parts that the terminal must still show."""

import re
from pathlib import Path

from accelci import terminal_text
from accelci.account import exit_codes
from accelci.records.artifacts import Artifacts
from accelci.records.model import PhaseResult
from accelci_pytest.protocol import REPORTS_END, REPORTS_START

NAME = "pytest.log"
MAX_SHOWN_LINES = 40
_REPORTS = re.compile(rf"^{REPORTS_START}\n(.*?)^{REPORTS_END}\n", re.M | re.S)
_OURS = re.compile(r"^[-=]+ (generated xml file: .*|xdist: .*) [-=]+\n", re.M)


def keep(output: Path, artifacts: Artifacts, phase: PhaseResult) -> str:
    """Add one pytest's output to the log, and return the part to show."""
    text = terminal_text.without_colour(output.read_text("utf-8", "replace"))
    with artifacts.log(NAME) as append:
        whole = append(_REPORTS.sub(r"\1", text))
    if _is_explained(phase):
        reports = _OURS.sub("", "".join(_REPORTS.findall(text)))
        return artifacts.secrets.hide(reports).strip("\n")
    return "\n".join(whole.strip().splitlines()[-MAX_SHOWN_LINES:])


def _is_explained(phase: PhaseResult) -> bool:
    """Tell whether the summary will say why pytest ended as it did."""
    if phase.pytest_exit_code in (None, *exit_codes.NOT_FAILED):
        return True
    has_failures = any(test.outcome.is_bad for test in phase.modules + phase.tests)
    return phase.pytest_exit_code in exit_codes.FOR_FAILED_TESTS and has_failures
