import pytest


def pytest_configure(config):
    # tests/accelerator runs in venvs that hold neither accelci nor its test tools.
    if not config.pluginmanager.has_plugin("accelci_pytest.plugin"):
        pytest.register_assert_rewrite("support")
        config.pluginmanager.import_plugin("support.fixtures")
