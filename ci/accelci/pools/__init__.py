"""This package plans and manages TPU node pools on GKE."""
