def test_own_assertion(x):
    assert x.max() < 3  # becomes: assert x.max() < 2
