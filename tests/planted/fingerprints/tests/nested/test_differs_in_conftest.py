def test_conftests_fixture(x, bound):
    assert x.max() < bound
