"""Making pytest-cov treat the two phases as one run."""

import pytest

from accelci_pytest.plan import Plan


def is_on(config: pytest.Config) -> bool:
    options = config.known_args_namespace
    return bool(getattr(options, "cov_source", None)) and not options.no_cov


def span_phases(plan: Plan, config: pytest.Config, args: list[str]) -> None:
    """Later processes add to the data, and only phase two, which has all of it, is judged."""
    if not is_on(config):
        return
    ours = ["--cov-fail-under=0"] if plan.phase == "single" else []
    if plan.phase == "multi" or plan.only is not None:
        ours.append("--cov-append")
        config.known_args_namespace.cov_append = True  # pytest-cov starts from these.
    if plan.phase == "single":
        config.known_args_namespace.cov_fail_under = 0
    at = args.index("--") if "--" in args else len(args)
    args[at:at] = ours
