from mylib.registry import HANDLERS


def test_code_that_another_module_has_registered(beyond_the_cpu):
    assert HANDLERS["one"]()
