"""Find the tests that a change can affect, by their fingerprints."""
