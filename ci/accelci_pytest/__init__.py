"""accelci's pytest plugin, which runs in the test venv and gets its plan as a JSON file."""
