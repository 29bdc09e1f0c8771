"""Turn a flavor into a hashed lock, and a lock into a venv."""
