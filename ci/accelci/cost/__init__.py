"""Show and compare the estimates of what tests' programs cost."""
