"""This module makes pytest-cov treat the two phases as one run."""

import pytest

from accelci_pytest.protocol import PhaseName, PluginPlan


def is_on(config: pytest.Config) -> bool:
    options = config.known_args_namespace
    return bool(getattr(options, "cov_source", None)) and not options.no_cov


def span_phases(plan: PluginPlan, config: pytest.Config, args: list[str]) -> None:
    """Later processes add to the data, and only phase two, which has all of it, is judged."""
    if not is_on(config):
        return
    ours = ["--cov-fail-under=0"] if plan.phase is PhaseName.SINGLE else []
    if plan.phase is PhaseName.MULTI or plan.only is not None:
        ours.append("--cov-append")
        config.known_args_namespace.cov_append = True  # pytest-cov starts from these.
    if plan.phase is PhaseName.SINGLE:
        config.known_args_namespace.cov_fail_under = 0
    at = args.index("--") if "--" in args else len(args)
    args[at:at] = ours
