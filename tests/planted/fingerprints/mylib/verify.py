def is_near_one(x):
    assert abs(x - 1) < 0.2  # becomes: assert abs(x - 1) < 0.1
