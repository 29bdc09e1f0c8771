"""Run the multi-device tests of a simulated slice in one process for each host.

Host 0 is the phase's usual worker. It starts the others, tells them each test, and reports for all.
"""
