"""Make pytest-cov treat the two phases as one run."""

import pytest

from accelci_pytest.protocol import PhaseName, PluginPlan


def is_on(config: pytest.Config) -> bool:
    options = config.known_args_namespace
    return bool(getattr(options, "cov_source", None)) and not options.no_cov


def span_phases(plan: PluginPlan, config: pytest.Config, args: list[str]) -> None:
    """Make later pytests append their data. Only the last has all of it, and applies fail-under."""
    if not is_on(config):
        return
    ours, options = [], config.known_args_namespace  # pytest-cov starts from these.
    if plan.phase is PhaseName.MULTI or plan.only is not None or plan.fresh_file:
        ours.append("--cov-append")
        options.cov_append = True
    if plan.phase is PhaseName.SINGLE or plan.fresh_file:
        ours.append("--cov-fail-under=0")
        options.cov_fail_under = 0
    if plan.fresh_file:
        options.cov_report = {"": None}  # pytest-cov's way to ask for no report.
    at = args.index("--") if "--" in args else len(args)
    args[at:at] = ours
