"""Measures a bundle: latency, throughput, cold start and memory."""
