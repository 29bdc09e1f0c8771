import tolerances


def test_constant_of_a_helper(x):
    assert abs(x.max() - 1) < tolerances.LOOSE
