LARGEST = 10  # becomes: LARGEST = 5
