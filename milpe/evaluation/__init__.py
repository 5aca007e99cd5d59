"""Metrics, and the scoring of a run or a bundle on labelled data."""
