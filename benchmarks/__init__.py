"""Measurements of a real server. docs/evaluate/performance.md says how to run them."""
