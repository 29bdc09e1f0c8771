"""Gather what each test's fingerprint is made of. accelci adds the code after the tests."""
