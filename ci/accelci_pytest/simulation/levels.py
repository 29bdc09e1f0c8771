"""Choose the level that a plan calls for."""

from accelci_pytest.protocol import PluginPlan
from accelci_pytest.simulation.cost.estimator import Estimator
from accelci_pytest.simulation.level import Level
from accelci_pytest.simulation.libtpu.compiler_level import CompilerLevel
from accelci_pytest.simulation.lowering_level import LoweringLevel


def for_plan(plan: PluginPlan) -> Level:
    if plan.compiler:
        return CompilerLevel(plan, plan.compiler)
    return LoweringLevel(Estimator(plan.estimator) if plan.estimator else None)
