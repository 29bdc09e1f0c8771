"""This package runs steps on several nodes: it gets machines, connects to them and deploys."""
