"""Gather the inputs of each test's fingerprint. accelci adds the source code after the run."""
