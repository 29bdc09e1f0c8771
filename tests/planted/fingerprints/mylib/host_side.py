def scale(x):
    return x * 2  # becomes: return x + x
