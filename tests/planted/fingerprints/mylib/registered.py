from mylib.registry import HANDLERS

HANDLERS["one"] = lambda: 1  # becomes: HANDLERS["one"] = lambda: 2 - 1
