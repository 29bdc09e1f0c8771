"""From a flavor to a hashed lock, and from a lock to a venv."""
