from mylib import at_import


def test_value_from_an_import():
    assert at_import.ONE == 1
