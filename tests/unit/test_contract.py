"""The table of JAX names that accelci needs is checked correctly, and is complete."""

import ast
import re

import pytest

from accelci_pytest.simulation.jax_internals import contract
from support.scratch import REPO

# Names that are used only if JAX has them, or modules that the table covers under another name.
OPTIONAL = {
    "_jax.DistributedRuntimeClient",
    "xla_bridge.CROSS_HOST_TRANSFER_SOCKET_ADDRESS",
    "_jax.make_gloo_tcp_collectives",
    "cloud_tpu_init.maybe_import_libtpu",
    "cloud_tpu_init.running_in_cloud_tpu_vm",
    "jax_jit.set_post_hook_state",
    "mlir._get_override_lowering_rule",
    "util.test_event_listener",
    "xla_bridge.backends_are_initialized",
}
SELF_CHECKING = {"cache.py"}  # If JAX lacks this file's names, a run only loses the cache.


@pytest.mark.parametrize(
    ("table", "breach"),
    [
        ({"no.such.module": []}, "there is no no.such.module"),
        ({"json": ["dumps", "gone", "JSONDecoder.lost"]}, "json has no gone; json has no JSON"),
        ({"json": ["dumps(obj, devices)"]}, "json.dumps takes no `devices`"),
        ({"json": ["dumps(kw)"]}, "takes no `kw`"),
        ({"math": ["sqrt(x)"]}, "takes no `x`"),
    ],
)
def test_a_missing_name_or_parameter_is_named(table, breach):
    with pytest.raises(contract.BrokenContract, match=breach):
        contract.check(table)


def test_either_of_two_spellings_will_do():
    contract.check({"gone|json": ["lost|dumps(old|indent)"]})
    with pytest.raises(contract.BrokenContract):
        contract.check({"gone|json": ["lost|dumps(old|older)"]})


def test_every_private_name_that_the_hooks_use_is_in_the_table():
    tables = contract.FOR_EVERY_RUN, contract.FOR_COST, contract.FOR_FINGERPRINTS
    listed = {
        f"{module}.{name}"
        for module, entries in (pair for table in tables for pair in table.items())
        for entry in entries
        for name in entry.partition("(")[0].split("|")
    }
    unlisted = set()
    for path in (REPO / "ci/accelci_pytest/simulation/jax_internals").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text()))) * (path.name not in SELF_CHECKING)
        private = {
            alias.name: f"{node.module}.{alias.name}"
            for node in nodes
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jax._src")
            for alias in node.names
        }
        for node in nodes:
            if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) in private:
                name = re.escape(f"{private[owner]}.{node.attr}")
                if not any(re.match(rf"{name}\b", entry) for entry in listed):
                    unlisted.add(f"{owner}.{node.attr}")
    assert unlisted == OPTIONAL
