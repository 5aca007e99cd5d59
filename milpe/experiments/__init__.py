"""Studies made of many training runs: comparisons on a user's data, and the papers' experiments."""
