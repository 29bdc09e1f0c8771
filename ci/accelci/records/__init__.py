"""Define, read and write a run's record and its other artifacts."""
