"""Account for what pytest collected, and for how each test and each process ended."""
