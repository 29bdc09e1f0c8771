"""Record what each test's programs cost, and estimate that where there is no libtpu."""
