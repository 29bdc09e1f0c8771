from mylib import verify


def test_helper_that_only_asserts(x):
    verify.is_near_one(x.max())
