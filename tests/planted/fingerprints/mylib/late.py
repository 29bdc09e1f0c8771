LIMIT = 1  # becomes: LIMIT = 2
