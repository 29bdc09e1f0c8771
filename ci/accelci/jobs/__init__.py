"""This package has what each command does from start to end."""
