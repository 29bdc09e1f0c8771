"""This package turns a flavor into a hashed lock, and a lock into a venv."""
