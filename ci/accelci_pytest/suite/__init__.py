"""This package runs a suite: it picks, schedules and times the tests, and reports on them."""
