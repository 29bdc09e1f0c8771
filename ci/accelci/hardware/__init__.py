"""This package knows what TPUs exist and what this machine has. Nothing here opens a device."""
