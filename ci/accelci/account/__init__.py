"""The account of what pytest collected, how each test ended, and how each process did."""
