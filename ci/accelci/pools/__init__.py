"""TPU node pools on GKE."""
