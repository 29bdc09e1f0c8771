import pytest
from mylib import host_side


@pytest.mark.parametrize("again", range(2))
def test_imported_code(beyond_the_cpu, again):
    assert host_side
