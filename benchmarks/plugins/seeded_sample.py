"""Keep one test in ONE_IN, by its id alone, so that every commit has the same sample.

ONLY may narrow that to some ids, one to a line. Ids as arguments would leave other modules
uncollected, and some of those set XLA_FLAGS for every test.
"""

import hashlib
import os


def pytest_collection_modifyitems(items):
    def is_drawn(item):
        digest = hashlib.sha256(f"0 {item.nodeid}".encode()).digest()
        return int.from_bytes(digest[:8], "big") % int(os.environ["ONE_IN"]) == 0

    items[:] = filter(is_drawn, items)
    if only := os.environ.get("ONLY"):
        items[:] = (item for item in items if item.nodeid in only.splitlines())
