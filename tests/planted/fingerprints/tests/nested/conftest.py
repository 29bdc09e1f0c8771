import pytest


@pytest.fixture
def bound():
    return 3  # becomes: return 2
