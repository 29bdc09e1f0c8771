import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelci import config
from accelci.accelerators import CPU
from accelci.config import values
from accelci.errors import UsageError


@pytest.fixture
def load(tmp_path):
    def load(text, file="accelci.toml", **env):
        (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        return config.load(tmp_path, env)

    return load


def test_each_layer_beats_the_one_before(load):
    assert load("").settings.tpu_workers is None
    assert load("tpu-workers = 4").origin("tpu_workers") == "accelci.toml"
    assert load("tpu-workers = 4", JAXCI_TPU_CORES="2").settings.tpu_workers == 2
    assert load("tpu-workers = 4", JAXCI_TPU_CORES="").settings.tpu_workers == 4
    project = load("tpu-workers = 4", JAXCI_TPU_CORES="2", ACCELCI_TPU_WORKERS="1")
    assert (project.settings.tpu_workers, project.origin("tpu_workers")) == (
        1,
        "ACCELCI_TPU_WORKERS",
    )


def test_the_replaced_scripts_variables(load):
    env = {"JAXCI_HERMETIC_PYTHON_VERSION": "3.10", "LIBTPU_OLDEST_VERSION_DATE": "20240722"}
    settings = load("", JAXCI_ENABLE_X64="1", **env).settings
    assert (settings.python, settings.enable_x64) == ("3.10", True)
    assert settings.oldest_libtpu_date == datetime.date(2024, 7, 22)
    assert load("", JAXCI_PYTHON="python3.12", **env).settings.python == "python3.12"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(load, encoding):
    text = "# Ours\r\n\r\nPython = 3.10\r\nMulti_Device_Marker = 'both'\r\n"
    settings = load(text.encode(encoding)).settings
    assert (settings.python, settings.multi_device_marker) == ("3.10", "both")


@pytest.mark.parametrize("written", ["2024-07-22", '"2024-07-22"', "20240722", '"20240722"'])
def test_dates(load, written):
    assert load(f"oldest-libtpu-date = {written}").settings.oldest_libtpu_date.day == 22


def test_a_table_adds_to_a_built_in_flavor(load):
    flavors = load(
        '[flavors."nightly+oldest_supported_libtpu"]\nallow-failure = true'
    ).settings.flavors
    flavor = flavors["nightly+oldest_supported_libtpu"]
    assert (flavor.jax, flavor.libtpu, flavor.allow_failure) == ("nightly", "oldest", True)
    assert [name for name in flavors if flavors[name].suits(CPU)] == ["pypi_latest", "nightly"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("requirments = []", "tool.accelci.requirments: unknown key. Did you mean 'requirements'"),
        ("accelerators = ['tpus']", r"accelerators\[0\]: unknown value 'tpus'. Did you mean 'tpu'"),
        ("requirements = 'a.in'", "requirements: expected a list"),
        ("test-timeout = true", "test-timeout: expected a number"),
        ("test-timeout = nan", "test-timeout: expected a number"),
        ("tpu-workers = 0", "expected 1 or more"),
        ("flavors.x.jax = 'newest'", 'flavors.x.jax: expected "latest" or'),
        ("flavors.x.dependencies = ['-e .']", "expected a requirement"),
        (
            "flavors.nightyl.allow-failure = true",
            "unknown flavor 'nightyl'. Did you mean 'nightly'",
        ),
        ("flavors.nightly.jax = '0.9.2'", "built-in flavor's JAX cannot be changed"),
        ("flavors.'../x'.jax = '0.9.2'", "expected a name"),
        ("oldest-libtpu-date = '2024-13-01'", "not a date"),
        ("test-paths = []\ntest_paths = []", "given twice"),
        ("python = ", "not valid TOML.*line 2"),
    ],
)
def test_bad_config_names_the_place(load, text, message):
    with pytest.raises(UsageError, match=f"pyproject.toml.*{message}"):
        load(f"[tool.accelci]\n{text}\n", "pyproject.toml")


def test_a_bad_variable_is_named(load):
    with pytest.raises(UsageError, match="JAXCI_TPU_CORES: expected a whole number"):
        load("", JAXCI_TPU_CORES="four")


def test_two_config_files_are_refused(load):
    load("")
    with pytest.raises(UsageError, match="Keep one"):
        load("[tool.accelci]", "pyproject.toml")


KEYS = st.sampled_from([*values.field_types(config.Settings), *values.field_types(config.Flavor)])
DATA = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
)


@given(st.dictionaries(KEYS, DATA, max_size=2))
def test_any_table_gives_settings_or_an_error_with_its_place(table):
    try:
        result = values.build(config.Settings, table, "here:")
    except UsageError as error:
        result = str(error)
    assert isinstance(result, config.Settings) or result.startswith("here: ")
