"""Run steps on several nodes: get the machines, connect to them and deploy."""
