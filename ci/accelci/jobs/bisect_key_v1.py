"""Compute the key of version 1 of bisect.json, so that such a bisect can be resumed.

That key is a digest of `repr`s. Nothing here needs to change when config gets a new setting.
"""

import dataclasses
import hashlib
from typing import Any

from accelci import config
from accelci.config.values import default_of
from accelci.testrun.options import RunOptions

_INPUTS = (".py", ".toml", ".ini", ".cfg", ".in", "requirements.txt")
# The fields that are always in the key. Any other is in it only if it is not at its default.
_ALWAYS = {
    "AxisValue": "env args cuda",
    "Cluster": """provider nodes steps hosts hostfile subscription resource_group scale_set
        endpoint user port key known_hosts ssh_config build deploy collect flavor
        accelerator remote_python env pass_env remote_dir container_dir
        container_exec coordinator_port up_timeout connect_timeout transfer_timeout
        down_timeout heartbeat_timeout max_lifetime""",
    "Cost": "keep max_increase floor_mib floor_gflops floor_microseconds floor_compilations",
    "CudaBuild": """system check check_exclude allow_symbols strict source_dir args env modes
        types axes exclude commands test toolkit toolkit_version dependencies""",
    "Flavor": """jax jaxlib libtpu nightly_date wheels dependencies requirements accelerators
        env pytest_args allow_failure""",
    "Gke": "project location cluster zone endpoint timeout",
    "Matrix": "flavors python container job_name exclude",
    "Runner": "runs_on tpu simulate accelerator cuda_builds container flavors shards",
    "Service": "image ports volumes options env",
    "Settings": """accelerators python artifacts cache_dir install package_dir extras
        dependency_groups dependencies requirements cuda_version flavors index
        extra_indexes nightly_index libtpu_links index_timeout nightly_max_age_days
        oldest_libtpu_weeks oldest_libtpu_date oldest_libtpu_version test_paths
        working_directory before_test pytest_args env multi_device_marker
        multi_device_tests test_timeout shard shard_timings retries cache
        cache_max_mib compile_check compile_check_exempt require_compile_check
        enable_x64 tpu simulate default_simulation tpu_workers cpu_devices
        gpu_gib_per_worker host_gib_per_worker chip_wait tpu_pci_ids sysroot runners
        matrix artifact_name record_env halt halt_connect_timeout halt_idle_timeout
        halt_max_time halt_hint halt_dir cuda_build gke clusters""",
    "Step": """name run on env timeout continue_on_error warn_exit_codes enabled container
        processes_per_node mpi_args""",
    "Suite": "test_paths pytest_args env when",
    "Workflow": "schedule hardware_last hardware_label cache_mib",
}


def key(
    subject: tuple[str, str, str, str | None],
    options: RunOptions,
    settings: config.Settings,
    sources: list[tuple[str, int]],
    variables: dict[str, str],
) -> str:
    """Return the key. `subject` is the package, the flavor, the accelerator and the Python."""
    sources = [source for source in sources if source[0].endswith(_INPUTS)]
    question = (
        "Question(package={!r}, good='', bad='', flavor={!r}, accelerator={!r}, python={!r}, "
    )
    text = (
        f"({question.format(*subject)}options=Options(simulate={options.simulate!r}, "
        f"tpu={options.tpu!r}, workers={options.workers!r}, shard=None, compile_check=True, "
        f"cache=True, dry_run=False, pytest_args={options.pytest_args!r}, only=None)), "
        f"{_spell(settings)}, {sources!r}, {variables!r})"
    )
    return hashlib.sha256(text.encode()).hexdigest()


def _spell(value: Any) -> str:
    """Return the `repr` of a part of the settings, as version 1 has it."""
    if dataclasses.is_dataclass(value):
        always = _ALWAYS.get(type(value).__name__, "").split()
        fields = [
            f"{field.name}={_spell(getattr(value, field.name))}"
            for field in dataclasses.fields(value)
            if field.name in always or getattr(value, field.name) != default_of(field)
        ]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_spell(item)}' for key, item in value.items())}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_spell, value))}{',' if len(value) == 1 else ''})"
    return repr(value)
