import numpy as np


def is_small(x):
    np.testing.assert_array_less(x, 10)  # becomes: np.testing.assert_array_less(x, 5)
