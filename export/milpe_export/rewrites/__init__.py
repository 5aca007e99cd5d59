"""Rewrites that make a model faster and keep its function. Each leaves alone what it does not match."""
