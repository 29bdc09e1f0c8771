"""Multi-node runs: machines, connections, deployment and steps."""
