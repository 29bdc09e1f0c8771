"""This is accelci's pytest plugin. It runs in the test venv and gets its plan as a JSON file."""
