"""Run a suite: pick, schedule and time the tests, and report on them."""
