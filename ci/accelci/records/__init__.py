"""This package defines what a run leaves behind, and reads and writes it."""
