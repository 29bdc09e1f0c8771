"""Run a test suite in two phases, with a worker pinned to each chip."""
