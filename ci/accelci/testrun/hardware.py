"""Ask an accelerator for the devices that the flags and the settings call for."""

from accelci import ci_providers, config
from accelci.accelerators import Accelerator
from accelci.accelerators.interface import Env, HardwareRequest, Target
from accelci.errors import UsageError
from accelci.hardware.machine import Machine
from accelci.testrun.options import RunOptions


def request(project: config.Project, options: RunOptions, env: Env) -> HardwareRequest:
    return HardwareRequest(
        machine=Machine.detect(project.sysroot),
        sysroot=project.sysroot,
        env=env,
        is_ci=ci_providers.is_ci(env),
        place=project.place,
        workers=options.workers,
        simulate=options.simulate,
        required_type=options.tpu,
        settings=project.settings,
    )


def would_simulate(
    project: config.Project, accelerator: Accelerator, options: RunOptions, env: Env
) -> bool:
    """Tell whether a run would simulate, without the checks that `find` makes."""
    options = options.with_settings(project.settings, accelerator)
    if not accelerator.has_types or options.tpu is not None:
        return False
    return bool(options.simulate) or not accelerator.inventory(request(project, options, env)).chips


def find(
    project: config.Project, accelerator: Accelerator, options: RunOptions, env: Env
) -> Target:
    if not accelerator.has_types and (options.simulate is not None or options.tpu is not None):
        raise UsageError(f"--simulate and --tpu are for TPU tests, not for {accelerator} tests.")
    return accelerator.target(request(project, options, env))
