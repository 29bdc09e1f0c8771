from mylib.limits import LARGEST


def test_helper_that_config_names(x):
    assert x.max() < LARGEST
