def test_helper_within_the_library(x):
    from mylib.closeness import is_small

    is_small(x)
