"""The reference keeps up with the code, and the manual's links lead somewhere."""

import re
import signal

import pytest

from accelci import config, errors
from accelci.commands import COMMANDS
from accelci.commands.declaration import OptionKind
from accelci.config import ci, cluster, cuda, gke, values
from accelci.config.loading import LEGACY_VARIABLES
from support.scratch import REPO

REFERENCE = (REPO / "docs/reference.md").read_text()


@pytest.mark.parametrize(
    ("heading", "table"),
    [
        ("Settings", config.Settings),
        ("Flavors", config.Flavor),
        ("Runners", ci.Runner),
        ("Matrix", ci.Matrix),
        ("CUDA builds", cuda.CudaBuild),
        ("Clusters", cluster.Cluster),
        ("Steps", cluster.Step),
        ("GKE", gke.Gke),
    ],
)
def test_the_reference_has_every_key_and_no_other(heading, table):
    section = re.search(rf"\n#+ {heading}\n(.*?)\n#", REFERENCE, re.S)[1]
    first_cells = " ".join(re.findall(r"^\|([^|]*)", section, re.M))
    assert set(re.findall("`(.*?)`", first_cells)) == set(
        map(values.key_name, values.field_types(table))
    )


def test_the_reference_has_every_task_and_option():
    tasks = REFERENCE.partition("## Exit codes")[0]
    for command in COMMANDS.values():
        (row,) = re.findall(rf"^\|[^|]*`{command.name}[ `].*", tasks, re.M)
        declared = command.options.declared()
        options = {option.flag for option in declared if option.kind is not OptionKind.POSITIONAL}
        assert set(re.findall(r"--\w[\w-]*", row)) == options, command.name


def test_the_reference_has_every_variable_and_exit_code():
    rows = re.findall(r"^\| `([A-Z_0-9]+)` \| `([a-z0-9-]+)` \|$", REFERENCE, re.M)
    assert dict(rows) == {name: values.key_name(key) for name, key in LEGACY_VARIABLES.items()}
    cells = " ".join(re.findall(r"^\| ([0-9, ]+) \|", REFERENCE, re.M))
    raised = [errors.CheckFailed(), errors.UsageError(), errors.Unavailable()]
    raised += map(errors.Interrupted, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
    assert re.findall("[0-9]+", cells) == ["0", *(str(error.exit_code) for error in raised)]


def test_every_link_in_the_manual_leads_somewhere():
    for page in (REPO / "README.md", *REPO.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [title.replace(" ", "-") for title in titles], (page, anchor)
