"""Scratch projects, and stand-ins for what is out of reach: chips and nightly indexes."""
