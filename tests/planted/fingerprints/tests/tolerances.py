LOOSE = 1e-2  # becomes: LOOSE = 1e-3
