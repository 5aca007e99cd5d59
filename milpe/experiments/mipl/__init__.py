"""`milpe reproduce mipl`: FastMIPL and its comparators, on the published benchmarks or reconstructions of them."""
