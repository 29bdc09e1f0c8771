"""Plan and manage TPU node pools on GKE."""
